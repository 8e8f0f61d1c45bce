# Starts from the model zoo's PanopticFPN. To start from UPSNet, as the thesis does, train
# upsnet_R50.yaml and set MODEL.WEIGHTS to its model_final.pth.
_BASE_: upsnet_R50.yaml
MODEL:
  WEIGHTS: detectron2://COCO-PanopticSegmentation/panoptic_fpn_R_50_1x/139514544/model_final_dbfeb4.pkl
  ROI_HEADS:
    NAME: CompositionalROIHeads
  ROI_MASK_HEAD:
    NAME: SubjectAttentionMaskHead
OUTPUT_DIR: output/coco/thesis_R50
