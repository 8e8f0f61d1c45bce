# What `panoptic-comp train --data` uses on a CPU. It chooses the length and may enlarge the images.
_BASE_: ../cpu/photos.yaml
INPUT:
  MIN_SIZE_TRAIN: [352, 384, 416]
  MAX_SIZE_TRAIN: 576
  MIN_SIZE_TEST: 480
  MAX_SIZE_TEST: 640
DATALOADER:
  # Images with nothing in them teach what is no object.
  FILTER_EMPTY_ANNOTATIONS: False
SOLVER:
  BASE_LR: 0.0004
  WARMUP_ITERS: 50
