# Panoptic HTC, tiny and from random weights, on generated scenes.
_BASE_: demo.yaml
MODEL:
  ROI_HEADS:
    NAME: HybridTaskCascadeROIHeads
  ROI_MASK_HEAD:
    NAME: MaskRCNNConvUpsampleHead
  SEM_SEG_HEAD:
    NAME: DeformableSemSegFPNHead
    CONVS_DIM: 32
    COMMON_STRIDE: 4
PANOPTIC_COMP:
  LOSS_WEIGHTS:
    SEMANTIC_ROI: 0.0
    PANOPTIC: 0.0
OUTPUT_DIR: output/demo_htc
