# Specialised in stuff. Chen et al. do not give its loss weights.
_BASE_: htc_X101_multiscale.yaml
MODEL:
  SEM_SEG_HEAD:
    LOSS_WEIGHT: 2.0
OUTPUT_DIR: output/htc/stuff_X101
