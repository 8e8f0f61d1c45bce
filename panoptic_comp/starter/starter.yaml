# Written by tools/export_starter.py. docs/starter.md describes the model.
DATALOADER: {NUM_WORKERS: 0}
INPUT:
  FORMAT: RGB
  MAX_SIZE_TEST: 512
  MAX_SIZE_TRAIN: 512
  MIN_SIZE_TEST: 384
  MIN_SIZE_TRAIN: [320, 352, 384]
MODEL:
  ANCHOR_GENERATOR:
    ASPECT_RATIOS:
    - [1.0]
    OFFSET: 0.5
    SIZES:
    - [32]
    - [64]
    - [128]
    - [256]
  BACKBONE: {NAME: build_timm_fpn_backbone}
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
    NORM: GN
    OUT_CHANNELS: 96
  MASK_ON: true
  META_ARCHITECTURE: UPSNet
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  PROPOSAL_GENERATOR: {NAME: VisibleRPN}
  RESNETS:
    OUT_FEATURES: [res2, res3, res4, res5]
  ROI_BOX_HEAD: {CLS_AGNOSTIC_BBOX_REG: true, FC_DIM: 512, NAME: FastRCNNConvFCHead,
    NUM_FC: 2, POOLER_RESOLUTION: 7}
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 64
    IN_FEATURES: [p2, p3, p4, p5]
    NAME: SoftCompositionalROIHeads
    NUM_CLASSES: 12
    POSITIVE_FRACTION: 0.4
  ROI_MASK_HEAD: {CLS_AGNOSTIC_MASK: true, CONV_DIM: 64, NAME: ScoringMaskHead, NUM_CONV: 4}
  RPN:
    CONV_DIMS: [64, 64]
    IN_FEATURES: [p3, p4, p5, p6]
    POST_NMS_TOPK_TEST: 150
    POST_NMS_TOPK_TRAIN: 150
    PRE_NMS_TOPK_TEST: 1000
    PRE_NMS_TOPK_TRAIN: 1000
  SEM_SEG_HEAD:
    IGNORE_VALUE: -1
    IN_FEATURES: [p3, p4, p5]
    LOSS_WEIGHT: 0.5
    NAME: DeformableSemSegHead
    NUM_CLASSES: 27
  WEIGHTS: panoptic-comp://starter
OUTPUT_DIR: output/starter
PANOPTIC_COMP:
  BASELINE: {KEEP_HEADS: true, LENGTH: 0.0}
  BOX_BRANCH:
    CONV_DIMS: [96, 64]
  CLASSES:
    COCO: false
    COLORS:
    - [16, 207, 60]
    - [29, 219, 99]
    - [18, 50, 209]
    - [65, 116, 247]
    - [196, 94, 4]
    - [28, 193, 219]
    - [127, 248, 67]
    - [41, 229, 138]
    - [214, 235, 49]
    - [39, 45, 228]
    - [62, 233, 245]
    - [47, 184, 233]
    - [245, 148, 159]
    - [125, 232, 232]
    - [144, 231, 124]
    - [108, 202, 221]
    - [219, 208, 106]
    - [153, 233, 128]
    - [204, 143, 83]
    - [205, 85, 181]
    - [70, 80, 193]
    - [225, 115, 170]
    - [151, 126, 232]
    - [114, 221, 108]
    - [70, 125, 193]
    - [241, 206, 141]
    - [129, 71, 195]
    IDS: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
      22, 23, 24, 25, 26, 27]
    NAMES: [person, vehicle, outdoor, animal, accessory, sports, kitchen, food, furniture,
      electronic, appliance, indoor, textile, building, raw-material, furniture-stuff,
      floor, plant, food-stuff, ground, structural, water, wall, window, ceiling,
      sky, solid]
    NUM_THINGS: 12
  CLASSIFIER: {ATTENTION: true, BACKGROUND_PER_FOREGROUND: 4, MATCHED_PROPOSALS: true,
    MAX_ROIS: 200, PASSES: 2, REPEATS: 2}
  COPY_PASTE: {MAX_THINGS: 3, PROBABILITY: 0.5}
  DATA:
    GENERATED_SCENES: [1000, 100]
    PARTIAL_STUFF: false
    STUFF: []
    STUFF_IMAGE_REPEAT: 1.0
    TEST: {IMAGES: '', INSTANCES: '', LABELS: '', MASKS: ''}
    THINGS: []
    TRAIN: {IMAGES: '', INSTANCES: '', LABELS: '', MASKS: ''}
    UNCUT_MASKS: false
  ENSEMBLE:
    RUNS: []
    STUFF_RUNS: []
  FORMAT_VERSION: 1
  FUSION: {CALIBRATION: '', ERASE_BELOW: 0.0, ORDER: ''}
  GLOBAL_CONTEXT: false
  LOSS_WEIGHTS:
    CLASS: 1.0
    FOREGROUND_ATTENTION: 1.0
    MASK: 1.0
    PANOPTIC: 0.0
    SEMANTIC_ROI: 0.1
    STAGES: [1.0, 0.5, 0.25]
    SUBJECT_ATTENTION: 1.0
  MIXTURE: {BACKGROUND: true, COMPONENTS: 32, MAX_FEATURES: 50000, MAX_IMAGES: 400}
  OCCLUSION:
    CONV_DIM: 48
    FC_DIM: 128
    FREEZE_MODEL: false
    HEADS: []
    MIN_OVERLAP: 0.2
  OPTIMIZER: AdamW
  PANOPTIC_HEAD: {KEEP_FRACTION: 0.7, MIN_STUFF_AREA: 4096, NMS_THRESH: 0.5, OVERLAP_THRESH: 0.3,
    SCORE_THRESH: 0.6}
  RESCORING: {MASK_NMS: true, SEMANTIC_WEIGHT: 0.2}
  SEMANTIC_HEAD:
    CONV_DIMS: [64, 64]
    MERGED_THINGS: false
  SUBJECT_ATTENTION:
    CONV_DIMS: [32, 8]
  TEST_PRECISION: auto
  TIMM:
    CNN: resnet18.a1_in1k
    FREEZE: true
    PRETRAINED: true
    VIT: vit_small_patch14_dinov2.lvd142m
    VIT_BLOCKS: [8, 12]
SEED: 0
TEST:
  AUG:
    MAX_SIZE: 640
    MIN_SIZES: [288, 384, 480]
VERSION: 2
