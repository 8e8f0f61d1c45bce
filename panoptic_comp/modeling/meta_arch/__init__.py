"""The whole model: its network, its losses, and its face toward Detectron2."""
