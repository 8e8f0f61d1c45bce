_BASE_: ../base.yaml
MODEL:
  SEM_SEG_HEAD:
    LOSS_WEIGHT: 0.2
PANOPTIC_COMP:
  GLOBAL_CONTEXT: True
DATASETS:
  TRAIN: [panoptic_comp_coco_train]
  TEST: [panoptic_comp_coco_val]
INPUT:
  MIN_SIZE_TRAIN: [800]
SOLVER:
  # On another number of GPUs, the batch, the rate and the schedule are scaled.
  REFERENCE_WORLD_SIZE: 8
  IMS_PER_BATCH: 16
  BASE_LR: 0.02
  MAX_ITER: 90000
  STEPS: [60000, 80000]
OUTPUT_DIR: output/coco/upsnet_R50
