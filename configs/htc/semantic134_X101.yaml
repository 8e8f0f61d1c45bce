# ResNeXt-101 with deformable convs.
_BASE_: semantic134_R50.yaml
MODEL:
  WEIGHTS: detectron2://ImageNetPretrained/FAIR/X-101-32x8d.pkl
  PIXEL_STD: [57.375, 57.120, 58.395]
  SEM_SEG_HEAD:
    NAME: DeformableSemSegFPNHead
  RESNETS:
    DEPTH: 101
    NUM_GROUPS: 32
    WIDTH_PER_GROUP: 8
    STRIDE_IN_1X1: False
    DEFORM_ON_PER_STAGE: [False, True, True, True]
OUTPUT_DIR: output/htc/semantic134_X101
