"""Runs of a recipe other than a training loop: to count, measure, write or serve."""
