"""Fitting fusion's settings to labelled images."""
