# Specialised in things. Chen et al. do not give its loss weights.
_BASE_: htc_X101_multiscale.yaml
MODEL:
  SEM_SEG_HEAD:
    LOSS_WEIGHT: 0.1
OUTPUT_DIR: output/htc/things_X101
