# The recommended model, in one stage. AdamW is the only optimizer that it has been trained with.
_BASE_: upsnet_R50.yaml
MODEL:
  PROPOSAL_GENERATOR:
    NAME: VisibleRPN
  ANCHOR_GENERATOR:
    SIZES: [[32], [64], [128], [256]]
    ASPECT_RATIOS: [[1.0]]
    OFFSET: 0.5
  RPN:
    IN_FEATURES: [p3, p4, p5, p6]
    CONV_DIMS: [256, 256]
    PRE_NMS_TOPK_TEST: 2000
    POST_NMS_TOPK_TRAIN: 500
    POST_NMS_TOPK_TEST: 300
  ROI_HEADS:
    NAME: SoftCompositionalROIHeads
    BATCH_SIZE_PER_IMAGE: 256
    POSITIVE_FRACTION: 0.4
    NMS_THRESH_TEST: 0.7
  ROI_BOX_HEAD:
    CLS_AGNOSTIC_BBOX_REG: True
  ROI_MASK_HEAD:
    NAME: ScoringMaskHead
PANOPTIC_COMP:
  OPTIMIZER: AdamW
  COPY_PASTE:
    PROBABILITY: 0.5
  MIXTURE:
    # Four to a class would double the box head's cost, and the mixture is not shown to help.
    COMPONENTS: 32
  REFINER: True
  RESCORING:
    MASK_NMS: True
  LOSS_WEIGHTS:
    PANOPTIC: 0.0
SOLVER:
  BASE_LR: 0.0001
  WEIGHT_DECAY: 0.05
OUTPUT_DIR: output/coco/recommended_R50
