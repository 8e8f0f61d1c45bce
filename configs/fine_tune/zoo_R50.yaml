# Our box and mask heads on the model zoo's PanopticFPN, for `train --data` on a GPU. The backbone,
# the RPN, the semantic head and the mask head's convs start from the zoo's weights.
_BASE_: ../coco/panoptic_fpn_R50.yaml
MODEL:
  META_ARCHITECTURE: UPSNet
  WEIGHTS: detectron2://COCO-PanopticSegmentation/panoptic_fpn_R_50_3x/139514569/model_final_c10459.pkl
  RPN:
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
  PANOPTIC_HEAD:
    MIN_STUFF_AREA: 256
DATASETS:
  TRAIN: []
  TEST: []
DATALOADER:
  FILTER_EMPTY_ANNOTATIONS: False
SOLVER:
  REFERENCE_WORLD_SIZE: 0
  IMS_PER_BATCH: 4
  BASE_LR: 0.0001
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  STEPS: []
  MAX_ITER: 1000
  WARMUP_ITERS: 50
OUTPUT_DIR: output/zoo_R50
