_BASE_: upsnet_R50.yaml
MODEL:
  WEIGHTS: detectron2://ImageNetPretrained/MSRA/R-101.pkl
  RESNETS:
    DEPTH: 101
    DEFORM_ON_PER_STAGE: [False, True, True, True]
INPUT:
  MIN_SIZE_TRAIN: [640, 672, 704, 736, 768, 800, 832]
SOLVER:
  MAX_ITER: 270000
  STEPS: [210000, 250000]
OUTPUT_DIR: output/coco/upsnet_R101
