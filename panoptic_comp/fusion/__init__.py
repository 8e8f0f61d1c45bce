"""From Evidence to Panoptic."""
