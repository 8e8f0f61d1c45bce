# Table 4.9 of the thesis.
_BASE_: ../coco/thesis_R50.yaml
PANOPTIC_COMP:
  MIXTURE:
    BACKGROUND: False
OUTPUT_DIR: output/ablations/no_background_features
