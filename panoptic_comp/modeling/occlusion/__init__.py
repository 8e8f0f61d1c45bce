"""Heads that learn which of two things is in front."""
