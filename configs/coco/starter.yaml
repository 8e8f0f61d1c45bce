# Trains the starter model: the recommended one, on a frozen DINOv2-B beside a frozen ResNet-18.
# The schedule is the packaged model's, for 8,000 images. docs/starter.md has one for all of COCO.
_BASE_: ../cpu/scenes_recommended.yaml
MODEL:
  FPN:
    OUT_CHANNELS: 160
  RPN:
    CONV_DIMS: [128, 128]
    POST_NMS_TOPK_TRAIN: 256
    POST_NMS_TOPK_TEST: 300
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 128
  ROI_MASK_HEAD:
    CONV_DIM: 128
PANOPTIC_COMP:
  TIMM:
    VIT: vit_base_patch14_dinov2.lvd142m
  SEMANTIC_HEAD:
    CONV_DIMS: [160, 128]
  PANOPTIC_HEAD:
    MIN_STUFF_AREA: 4096
DATASETS:
  TRAIN: [panoptic_comp_coco_train]
  TEST: [panoptic_comp_coco_val]
INPUT:
  MIN_SIZE_TRAIN: [384, 448, 512, 576]
  MAX_SIZE_TRAIN: 768
  MIN_SIZE_TEST: 512
  MAX_SIZE_TEST: 704
DATALOADER:
  NUM_WORKERS: 5
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.0014
  WARMUP_ITERS: 120
  MAX_ITER: 2353
OUTPUT_DIR: output/coco/starter
