# Specialised in things, on DPN-107.
_BASE_: things_X101.yaml
MODEL:
  WEIGHTS: ""
  BACKBONE:
    NAME: build_timm_fpn_backbone
PANOPTIC_COMP:
  TIMM:
    CNN: dpn107.mx_in1k
OUTPUT_DIR: output/htc/things_DPN107
