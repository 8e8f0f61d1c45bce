# A small Panoptic HTC, on overlapping masks, with the baseline's backbone and schedule.
_BASE_: scenes_upsnet.yaml
MODEL:
  ROI_HEADS:
    NAME: HybridTaskCascadeROIHeads
  SEM_SEG_HEAD:
    NAME: DeformableSemSegFPNHead
    CONVS_DIM: 64
    COMMON_STRIDE: 8
PANOPTIC_COMP:
  DATA:
    UNCUT_MASKS: True
  LOSS_WEIGHTS:
    SEMANTIC_ROI: 0.0
    PANOPTIC: 0.0
OUTPUT_DIR: output/scenes_htc
