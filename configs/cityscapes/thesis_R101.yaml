_BASE_: thesis_R50.yaml
MODEL:
  WEIGHTS: detectron2://ImageNetPretrained/MSRA/R-101.pkl
  RESNETS:
    DEPTH: 101
OUTPUT_DIR: output/cityscapes/thesis_R101
