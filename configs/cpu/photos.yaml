# The thesis's model for your own photographs: name them with PANOPTIC_COMP.DATA.
_BASE_: scenes_thesis.yaml
PANOPTIC_COMP:
  DATA:
    PARTIAL_STUFF: False
    STUFF_IMAGE_REPEAT: 1.0
  PANOPTIC_HEAD:
    MIN_STUFF_AREA: 256
DATASETS:
  TRAIN: []
  TEST: []
OUTPUT_DIR: output/photos
