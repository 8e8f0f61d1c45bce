# The starter model, fine-tuned on your own photographs: name them with PANOPTIC_COMP.DATA.
_BASE_: scenes_recommended.yaml
MODEL:
  WEIGHTS: panoptic-comp://starter
PANOPTIC_COMP:
  DATA:
    PARTIAL_STUFF: False
    STUFF_IMAGE_REPEAT: 1.0
  PANOPTIC_HEAD:
    MIN_STUFF_AREA: 256
DATASETS:
  TRAIN: []
  TEST: []
SOLVER:
  MAX_ITER: 1000
OUTPUT_DIR: output/photos
