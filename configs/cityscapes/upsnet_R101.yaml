_BASE_: upsnet_R50.yaml
MODEL:
  WEIGHTS: detectron2://ImageNetPretrained/MSRA/R-101.pkl
  RESNETS:
    DEPTH: 101
OUTPUT_DIR: output/cityscapes/upsnet_R101
