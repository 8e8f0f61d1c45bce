# A frozen DINOv2-S beside a frozen ResNet-18, both from Hugging Face through timm.
_BASE_: base.yaml
PANOPTIC_COMP:
  TIMM:
    CNN: resnet18.a1_in1k
    VIT: vit_small_patch14_dinov2.lvd142m
    FREEZE: True
  DATA:
    PARTIAL_STUFF: True
    STUFF_IMAGE_REPEAT: 2.0
DATASETS:
  TRAIN: [panoptic_comp_scenes_train]
  TEST: [panoptic_comp_scenes_val]
INPUT:
  MIN_SIZE_TRAIN: [256, 288, 320]
  MAX_SIZE_TRAIN: 448
  MIN_SIZE_TEST: 384
  MAX_SIZE_TEST: 512
SOLVER:
  IMS_PER_BATCH: 2
  MAX_ITER: 1500
TEST:
  AUG:
    MIN_SIZES: [288, 384, 480]
    MAX_SIZE: 640
OUTPUT_DIR: output/scenes_upsnet
