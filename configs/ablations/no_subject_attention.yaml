# The thesis does not report this one.
_BASE_: ../coco/thesis_R50.yaml
MODEL:
  ROI_MASK_HEAD:
    NAME: MaskRCNNConvUpsampleHead
OUTPUT_DIR: output/ablations/no_subject_attention
