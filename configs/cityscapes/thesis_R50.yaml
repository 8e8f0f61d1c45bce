# Trains its UPSNet baseline first, on the same schedule, unless MODEL.WEIGHTS names a trained one.
_BASE_: upsnet_R50.yaml
MODEL:
  ROI_HEADS:
    NAME: CompositionalROIHeads
  ROI_MASK_HEAD:
    NAME: SubjectAttentionMaskHead
PANOPTIC_COMP:
  BASELINE:
    LENGTH: 1.0
  CLASSIFIER:
    ATTENTION: False
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.01
  MAX_ITER: 24000
  STEPS: [18000]
OUTPUT_DIR: output/cityscapes/thesis_R50
