# The model zoo's PanopticFPN, unchanged, with our merge. It needs no training.
_BASE_: panoptic_fpn_R50.yaml
MODEL:
  META_ARCHITECTURE: FusedPanopticFPN
  WEIGHTS: detectron2://COCO-PanopticSegmentation/panoptic_fpn_R_50_3x/139514569/model_final_c10459.pkl
PANOPTIC_COMP:
  CLASSES:
    COCO: True
OUTPUT_DIR: output/coco/fused_panoptic_fpn_R50
