"""Configs, checkpoints, the run folder and the starter model."""
