"""`panoptic-comp train --data`: from one set of labels to a calibrated and scored model."""
