# Specialised in things, on SENet-154.
_BASE_: things_X101.yaml
MODEL:
  WEIGHTS: ""
  BACKBONE:
    NAME: build_timm_fpn_backbone
PANOPTIC_COMP:
  TIMM:
    CNN: senet154.gluon_in1k
OUTPUT_DIR: output/htc/things_SENet154
