# Panoptic HTC on a ResNet-50, which Chen et al. did not train.
_BASE_: semantic134_R50.yaml
MODEL:
  ROI_HEADS:
    NAME: HybridTaskCascadeROIHeads
  ROI_BOX_HEAD:
    CLS_AGNOSTIC_BBOX_REG: True
  SEM_SEG_HEAD:
    NAME: DeformableSemSegFPNHead
  RPN:
    POST_NMS_TOPK_TRAIN: 2000
OUTPUT_DIR: output/htc/htc_R50
