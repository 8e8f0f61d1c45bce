# One semantic channel for all things.
_BASE_: semantic134_R50.yaml
PANOPTIC_COMP:
  SEMANTIC_HEAD:
    MERGED_THINGS: True
OUTPUT_DIR: output/htc/semantic54_R50
