# Table 4.8 of the thesis.
_BASE_: ../coco/thesis_R50.yaml
PANOPTIC_COMP:
  CLASSIFIER:
    REPEATS: 1
OUTPUT_DIR: output/ablations/no_repetition
