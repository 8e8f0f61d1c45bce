# The thesis's model, tiny and from random weights, on generated scenes. Nothing is downloaded.
_BASE_: base.yaml
MODEL:
  FPN:
    OUT_CHANNELS: 64
  ANCHOR_GENERATOR:
    SIZES: [[24, 34], [48, 64]]
  RPN:
    IN_FEATURES: [p3, p4]
    PRE_NMS_TOPK_TRAIN: 200
    POST_NMS_TOPK_TRAIN: 100
    POST_NMS_TOPK_TEST: 100
  ROI_HEADS:
    NAME: CompositionalROIHeads
    BATCH_SIZE_PER_IMAGE: 48
  ROI_BOX_HEAD:
    FC_DIM: 256
  ROI_MASK_HEAD:
    NAME: SubjectAttentionMaskHead
    CONV_DIM: 32
    NUM_CONV: 3
  SEM_SEG_HEAD:
    IN_FEATURES: [p2, p3, p4]
PANOPTIC_COMP:
  TIMM:
    CNN: resnet10t
    PRETRAINED: False
  SEMANTIC_HEAD:
    CONV_DIMS: [32]
  PANOPTIC_HEAD:
    MIN_STUFF_AREA: 256
  BASELINE:
    LENGTH: 1.5
  MIXTURE:
    MAX_IMAGES: 150
    MAX_FEATURES: 30000
  CLASSIFIER:
    MAX_ROIS: 100
  BOX_BRANCH:
    CONV_DIMS: [64, 32]
DATASETS:
  TRAIN: [panoptic_comp_generated_train]
  TEST: [panoptic_comp_generated_val]
INPUT:
  MIN_SIZE_TRAIN: [128]
  MAX_SIZE_TRAIN: 256
  MIN_SIZE_TEST: 128
  MAX_SIZE_TEST: 256
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.002
  WARMUP_ITERS: 50
  MAX_ITER: 500
TEST:
  AUG:
    MIN_SIZES: [96, 128, 160]
    MAX_SIZE: 320
OUTPUT_DIR: output/demo
