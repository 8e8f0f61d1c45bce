# PanopticFPN whose semantic head learns every class, for 20 epochs. Chen et al. add deformable
# convs only with ResNeXt.
_BASE_: ../coco/upsnet_R50.yaml
MODEL:
  SEM_SEG_HEAD:
    NAME: SemSegFPNHead
    LOSS_WEIGHT: 0.5
PANOPTIC_COMP:
  GLOBAL_CONTEXT: False
  DATA:
    UNCUT_MASKS: True
  LOSS_WEIGHTS:
    SEMANTIC_ROI: 0.0
    PANOPTIC: 0.0
SOLVER:
  MAX_ITER: 147860
  STEPS: [118290, 140470]
TEST:
  AUG:
    MIN_SIZES: [600, 800, 1000, 1200, 1400]
    MAX_SIZE: 2100
OUTPUT_DIR: output/htc/semantic134_R50
