# Written by tools/export_starter.py. docs/starter.md describes the model.
DATALOADER: {NUM_WORKERS: 0}
INPUT:
  FORMAT: RGB
  MAX_SIZE_TEST: 704
  MAX_SIZE_TRAIN: 768
  MIN_SIZE_TEST: 512
  MIN_SIZE_TRAIN: [384, 448, 512, 576]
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
    OUT_CHANNELS: 160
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
    BATCH_SIZE_PER_IMAGE: 128
    IN_FEATURES: [p2, p3, p4, p5]
    NAME: SoftCompositionalROIHeads
    NMS_THRESH_TEST: 0.7
    POSITIVE_FRACTION: 0.4
  ROI_MASK_HEAD: {CLS_AGNOSTIC_MASK: true, CONV_DIM: 128, NAME: ScoringMaskHead, NUM_CONV: 4}
  RPN:
    CONV_DIMS: [128, 128]
    IN_FEATURES: [p3, p4, p5, p6]
    POST_NMS_TOPK_TEST: 300
    POST_NMS_TOPK_TRAIN: 256
    PRE_NMS_TOPK_TEST: 1000
    PRE_NMS_TOPK_TRAIN: 1000
  SEM_SEG_HEAD:
    IGNORE_VALUE: -1
    IN_FEATURES: [p3, p4, p5]
    LOSS_WEIGHT: 0.5
    NAME: DeformableSemSegHead
    NUM_CLASSES: 133
  WEIGHTS: panoptic-comp://starter
OUTPUT_DIR: output/starter
PANOPTIC_COMP:
  BASELINE: {KEEP_HEADS: true, LENGTH: 0.0}
  BOX_BRANCH:
    CONV_DIMS: [96, 64]
  CHECKPOINTS: {KEEP: 3, MINUTES: 5.0}
  CHOSEN: []
  CLASSES:
    COCO: false
    COLORS:
    - [16, 207, 60]
    - [228, 59, 40]
    - [18, 28, 210]
    - [197, 237, 52]
    - [218, 27, 164]
    - [197, 5, 53]
    - [228, 40, 181]
    - [74, 253, 80]
    - [225, 35, 206]
    - [139, 243, 59]
    - [193, 205, 14]
    - [164, 70, 251]
    - [29, 219, 118]
    - [52, 61, 237]
    - [70, 221, 251]
    - [195, 4, 29]
    - [8, 120, 200]
    - [0, 191, 26]
    - [230, 151, 42]
    - [29, 219, 169]
    - [62, 214, 245]
    - [221, 31, 154]
    - [15, 207, 136]
    - [246, 64, 179]
    - [115, 10, 202]
    - [57, 241, 223]
    - [76, 255, 219]
    - [253, 118, 73]
    - [121, 63, 246]
    - [7, 142, 199]
    - [55, 33, 223]
    - [204, 115, 12]
    - [192, 34, 223]
    - [215, 139, 24]
    - [101, 48, 235]
    - [144, 62, 245]
    - [35, 225, 168]
    - [51, 10, 202]
    - [51, 195, 3]
    - [212, 21, 133]
    - [183, 241, 57]
    - [28, 67, 219]
    - [207, 21, 15]
    - [33, 199, 7]
    - [17, 209, 209]
    - [9, 200, 44]
    - [198, 157, 7]
    - [195, 29, 4]
    - [213, 124, 22]
    - [200, 8, 110]
    - [35, 224, 136]
    - [178, 62, 245]
    - [219, 28, 114]
    - [175, 55, 240]
    - [52, 238, 105]
    - [153, 252, 72]
    - [193, 221, 31]
    - [15, 41, 207]
    - [29, 213, 219]
    - [203, 11, 65]
    - [172, 228, 40]
    - [129, 200, 8]
    - [221, 31, 170]
    - [191, 0, 16]
    - [19, 156, 211]
    - [238, 52, 170]
    - [222, 124, 32]
    - [73, 106, 253]
    - [141, 245, 62]
    - [204, 108, 12]
    - [161, 7, 199]
    - [239, 54, 103]
    - [247, 226, 65]
    - [198, 6, 105]
    - [128, 20, 211]
    - [47, 234, 200]
    - [202, 10, 157]
    - [202, 10, 163]
    - [202, 62, 245]
    - [71, 251, 188]
    - [77, 199, 124]
    - [184, 207, 88]
    - [247, 214, 153]
    - [254, 164, 239]
    - [225, 114, 114]
    - [81, 202, 157]
    - [75, 77, 198]
    - [255, 165, 171]
    - [120, 228, 225]
    - [87, 73, 196]
    - [87, 128, 206]
    - [98, 214, 107]
    - [115, 101, 216]
    - [182, 237, 134]
    - [131, 235, 212]
    - [239, 242, 144]
    - [94, 104, 211]
    - [235, 234, 132]
    - [161, 176, 252]
    - [239, 142, 137]
    - [89, 70, 194]
    - [99, 77, 199]
    - [155, 108, 221]
    - [193, 69, 186]
    - [223, 114, 225]
    - [224, 148, 113]
    - [244, 146, 185]
    - [162, 253, 210]
    - [111, 89, 208]
    - [80, 120, 201]
    - [97, 213, 178]
    - [198, 80, 75]
    - [105, 219, 187]
    - [157, 237, 135]
    - [132, 171, 235]
    - [216, 101, 168]
    - [159, 159, 251]
    - [77, 199, 150]
    - [247, 172, 153]
    - [244, 178, 147]
    - [113, 109, 221]
    - [219, 105, 162]
    - [142, 201, 80]
    - [79, 83, 200]
    - [73, 149, 196]
    - [177, 207, 88]
    - [93, 201, 211]
    - [250, 233, 157]
    - [193, 70, 154]
    - [159, 201, 80]
    - [224, 222, 113]
    - [139, 144, 240]
    - [253, 162, 212]
    IDS: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22,
      23, 24, 25, 27, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44,
      46, 47, 48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 60, 61, 62, 63, 64,
      65, 67, 70, 72, 73, 74, 75, 76, 77, 78, 79, 80, 81, 82, 84, 85, 86, 87, 88,
      89, 90, 92, 93, 95, 100, 107, 109, 112, 118, 119, 122, 125, 128, 130, 133, 138,
      141, 144, 145, 147, 148, 149, 151, 154, 155, 156, 159, 161, 166, 168, 171, 175,
      176, 177, 178, 180, 181, 184, 185, 186, 187, 188, 189, 190, 191, 192, 193, 194,
      195, 196, 197, 198, 199, 200]
    NAMES: [person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic
        light, fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse,
      sheep, cow, elephant, bear, zebra, giraffe, backpack, umbrella, handbag, tie,
      suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball
        glove, skateboard, surfboard, tennis racket, bottle, wine glass, cup, fork,
      knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog,
      pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, tv,
      laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink,
      refrigerator, book, clock, vase, scissors, teddy bear, hair drier, toothbrush,
      banner, blanket, bridge, cardboard, counter, curtain, door-stuff, floor-wood,
      flower, fruit, gravel, house, light, mirror-stuff, net, pillow, platform, playingfield,
      railroad, river, road, roof, sand, sea, shelf, snow, stairs, tent, towel, wall-brick,
      wall-stone, wall-tile, wall-wood, water-other, window-blind, window-other, tree-merged,
      fence-merged, ceiling-merged, sky-other-merged, cabinet-merged, table-merged,
      floor-other-merged, pavement-merged, mountain-merged, grass-merged, dirt-merged,
      paper-merged, food-other-merged, building-other-merged, rock-merged, wall-other-merged,
      rug-merged]
    NUM_THINGS: 80
  CLASSIFIER: {ATTENTION: true, BACKGROUND_PER_FOREGROUND: 4, MATCHED_PROPOSALS: true,
    MAX_ROIS: 200, PASSES: 2, REPEATS: 2}
  COPY_PASTE: {MAX_THINGS: 3, PROBABILITY: 0.5}
  CUDA_GRAPHS: true
  DATA:
    GENERATED_SCENES: [1000, 100]
    ISCROWD: ''
    PARTIAL_STUFF: false
    STUFF: []
    STUFF_IMAGE_REPEAT: 1.0
    TEST: {IMAGES: '', INSTANCES: '', LABELS: '', MASKS: '', SPLIT: '', SUBSET: ''}
    THINGS: []
    TRAIN: {IMAGES: '', INSTANCES: '', LABELS: '', MASKS: '', SPLIT: '', SUBSET: ''}
    UNCUT_MASKS: false
  DEFORM_CONV: auto
  ENSEMBLE:
    RUNS: []
    STUFF_RUNS: []
  FINE_TUNING: {CACHE_GB: 4.0, ENABLED: false, MINUTES: 0.0}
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
  REFINER: true
  RESCORING: {MASK_NMS: true, PROBE_WEIGHT: 0.2, SEMANTIC_WEIGHT: 0.0}
  SEMANTIC_HEAD:
    CONV_DIMS: [160, 128]
    MERGED_THINGS: false
  SUBJECT_ATTENTION:
    CONV_DIMS: [32, 8]
  TEST_PRECISION: auto
  TIMM:
    CNN: resnet18.a1_in1k
    FREEZE: true
    PRETRAINED: true
    VIT: vit_base_patch14_dinov2.lvd142m
    VIT_BLOCKS: [8, 12]
SEED: 0
TEST:
  AUG:
    MAX_SIZE: 640
    MIN_SIZES: [288, 384, 480]
VERSION: 2
