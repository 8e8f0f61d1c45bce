# Panoptic HTC.
_BASE_: semantic134_X101.yaml
MODEL:
  ROI_HEADS:
    NAME: HybridTaskCascadeROIHeads
  ROI_BOX_HEAD:
    CLS_AGNOSTIC_BBOX_REG: True
  RPN:
    POST_NMS_TOPK_TRAIN: 2000
OUTPUT_DIR: output/htc/htc_X101
