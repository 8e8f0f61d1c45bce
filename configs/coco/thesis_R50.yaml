# Starts from UPSNet, as the thesis does. It trains that first, in OUTPUT_DIR/baseline, unless
# MODEL.WEIGHTS names a trained model, such as the model_final.pth of upsnet_R50.yaml.
_BASE_: upsnet_R50.yaml
MODEL:
  ROI_HEADS:
    NAME: CompositionalROIHeads
  ROI_MASK_HEAD:
    NAME: SubjectAttentionMaskHead
PANOPTIC_COMP:
  BASELINE:
    LENGTH: 1.0
OUTPUT_DIR: output/coco/thesis_R50
