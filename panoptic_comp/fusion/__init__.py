"""From Evidence to Panoptic. The mergers need no torch: they also serve exported models."""
