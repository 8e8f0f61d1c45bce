# UPSNet on overlapping masks, with all three learned orders.
_BASE_: scenes_upsnet.yaml
PANOPTIC_COMP:
  DATA:
    UNCUT_MASKS: True
  OCCLUSION:
    HEADS: [SRM, OCFusion, OCFusion+]
OUTPUT_DIR: output/scenes_orders
