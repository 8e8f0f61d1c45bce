# Multi-scale training.
_BASE_: htc_X101.yaml
INPUT:
  MIN_SIZE_TRAIN: [400, 1400]
  MIN_SIZE_TRAIN_SAMPLING: range
  MAX_SIZE_TRAIN: 1600
OUTPUT_DIR: output/htc/htc_X101_multiscale
