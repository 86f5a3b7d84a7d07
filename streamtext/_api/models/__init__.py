"""Knowing the model: which form of packed batch gives each document the logits that it has alone.

`asking` runs a model to find out, `configuration` judges one that cannot be run, and `choosing`
gives a pipe the answer.
"""
