_BASE_: ../base.yaml
PANOPTIC_COMP:
  SEMANTIC_HEAD:
    CONV_DIMS: [128, 128]
  PANOPTIC_HEAD:
    MIN_STUFF_AREA: 2048
  OCCLUSION:
    MIN_OVERLAP: 0.05
  LOSS_WEIGHTS:
    SEMANTIC_ROI: 0.0
    PANOPTIC: 0.5
DATASETS:
  TRAIN: [panoptic_comp_cityscapes_train]
  TEST: [panoptic_comp_cityscapes_val]
INPUT:
  MIN_SIZE_TRAIN: [800, 832, 864, 896, 928, 960, 992, 1024]
  MAX_SIZE_TRAIN: 2048
  MIN_SIZE_TEST: 1024
  MAX_SIZE_TEST: 2048
SOLVER:
  # On another number of GPUs, the batch, the rate and the schedule are scaled.
  REFERENCE_WORLD_SIZE: 8
  IMS_PER_BATCH: 16
  BASE_LR: 0.02
  MAX_ITER: 12000
  STEPS: [9000]
TEST:
  AUG:
    MIN_SIZES: [768, 1024, 1280]
OUTPUT_DIR: output/cityscapes/upsnet_R50
