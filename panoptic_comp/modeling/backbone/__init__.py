"""Feature extractors under Detectron2's FPN."""
