# Table 4.7 of the thesis.
_BASE_: ../coco/thesis_R50.yaml
PANOPTIC_COMP:
  CLASSIFIER:
    ATTENTION: False
OUTPUT_DIR: output/ablations/no_foreground_attention
