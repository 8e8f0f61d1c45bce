# coco/recommended_R50.yaml, with the images, semantic head and schedule of upsnet_R50.yaml.
_BASE_: ../coco/recommended_R50.yaml
MODEL:
  SEM_SEG_HEAD:
    LOSS_WEIGHT: 1.0
PANOPTIC_COMP:
  GLOBAL_CONTEXT: False
  SEMANTIC_HEAD:
    CONV_DIMS: [128, 128]
  PANOPTIC_HEAD:
    MIN_STUFF_AREA: 2048
  OCCLUSION:
    MIN_OVERLAP: 0.05
  LOSS_WEIGHTS:
    SEMANTIC_ROI: 0.0
DATASETS:
  TRAIN: [panoptic_comp_cityscapes_train]
  TEST: [panoptic_comp_cityscapes_val]
INPUT:
  MIN_SIZE_TRAIN: [800, 832, 864, 896, 928, 960, 992, 1024]
  MAX_SIZE_TRAIN: 2048
  MIN_SIZE_TEST: 1024
  MAX_SIZE_TEST: 2048
SOLVER:
  MAX_ITER: 12000
  STEPS: [9000]
TEST:
  AUG:
    MIN_SIZES: [768, 1024, 1280]
OUTPUT_DIR: output/cityscapes/recommended_R50
