# What `panoptic-comp train --data` uses on a GPU: the starter's own sizes, and a larger batch.
_BASE_: cpu.yaml
MODEL:
  RPN:
    POST_NMS_TOPK_TRAIN: 256
    POST_NMS_TOPK_TEST: 300
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 128
INPUT:
  MIN_SIZE_TRAIN: [384, 448, 512, 576]
  MAX_SIZE_TRAIN: 768
  MIN_SIZE_TEST: 544
  MAX_SIZE_TEST: 768
DATALOADER:
  NUM_WORKERS: 4
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.0006
