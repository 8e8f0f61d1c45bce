# The thesis gives one COCO schedule, of 90k steps. UPSNet is trained first, for its 270k steps,
# unless MODEL.WEIGHTS names the model_final.pth of upsnet_R101.yaml.
_BASE_: upsnet_R101.yaml
MODEL:
  ROI_HEADS:
    NAME: CompositionalROIHeads
  ROI_MASK_HEAD:
    NAME: SubjectAttentionMaskHead
PANOPTIC_COMP:
  BASELINE:
    LENGTH: 3.0
SOLVER:
  MAX_ITER: 90000
  STEPS: [60000, 80000]
OUTPUT_DIR: output/coco/thesis_R101
