"""A second pass over the detections, in which each sees its neighbours."""
