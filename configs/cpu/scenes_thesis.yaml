# Trains scenes_upsnet.yaml as its baseline, then the thesis's heads on that.
_BASE_: scenes_upsnet.yaml
MODEL:
  ROI_HEADS:
    NAME: CompositionalROIHeads
  ROI_MASK_HEAD:
    NAME: SubjectAttentionMaskHead
PANOPTIC_COMP:
  BASELINE:
    LENGTH: 1.5
SOLVER:
  MAX_ITER: 1000
OUTPUT_DIR: output/scenes_thesis
