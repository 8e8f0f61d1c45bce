# The thesis gives one COCO schedule, of 90k steps. The model zoo's PanopticFPN has no deformable
# stages, so they stay plain unless MODEL.WEIGHTS is a run of upsnet_R101.yaml.
_BASE_: upsnet_R101.yaml
MODEL:
  WEIGHTS: detectron2://COCO-PanopticSegmentation/panoptic_fpn_R_101_3x/139514519/model_final_cafdb1.pkl
  ROI_HEADS:
    NAME: CompositionalROIHeads
  ROI_MASK_HEAD:
    NAME: SubjectAttentionMaskHead
SOLVER:
  MAX_ITER: 90000
  STEPS: [60000, 80000]
OUTPUT_DIR: output/coco/thesis_R101
