"""Semantic segmentation heads."""
