# Detectron2's PanopticFPN (R50, 1x), on our data path and in mixed precision like the others.
_BASE_: upsnet_R50.yaml
MODEL:
  META_ARCHITECTURE: PanopticFPN
  BACKBONE:
    NAME: build_resnet_fpn_backbone
  ROI_HEADS:
    NAME: StandardROIHeads
  SEM_SEG_HEAD:
    NAME: SemSegFPNHead
    LOSS_WEIGHT: 0.5
INPUT:
  MIN_SIZE_TRAIN: [640, 672, 704, 736, 768, 800]
SOLVER:
  WARMUP_ITERS: 1000
  WARMUP_FACTOR: 0.001
OUTPUT_DIR: output/coco/panoptic_fpn_R50
