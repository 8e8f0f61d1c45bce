# Table 4.6 of the thesis.
_BASE_: ../coco/thesis_R50.yaml
PANOPTIC_COMP:
  MIXTURE:
    COMPONENTS: 160
OUTPUT_DIR: output/ablations/components_160
