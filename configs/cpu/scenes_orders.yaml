# The three learned orders, on top of a trained scenes_htc.yaml.
_BASE_: scenes_htc.yaml
MODEL:
  WEIGHTS: output/scenes_htc/model_final.pth
PANOPTIC_COMP:
  OCCLUSION:
    HEADS: [SRM, OCFusion, OCFusion+]
    FREEZE_MODEL: True
SOLVER:
  MAX_ITER: 500
OUTPUT_DIR: output/scenes_orders
