# Detectron2's PanopticFPN, with the same backbone, data and schedule.
_BASE_: scenes_upsnet.yaml
MODEL:
  META_ARCHITECTURE: PanopticFPN
  ROI_HEADS:
    NAME: StandardROIHeads
  SEM_SEG_HEAD:
    NAME: SemSegFPNHead
    CONVS_DIM: 64
    COMMON_STRIDE: 8
OUTPUT_DIR: output/scenes_panoptic_fpn
