"""Runs a recipe. Only this package knows that workers and ranks exist."""
