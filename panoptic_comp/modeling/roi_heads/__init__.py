"""Heads that classify, refine and segment proposals."""
