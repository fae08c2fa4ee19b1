"""Scores a model against labels, and shows where it is wrong."""
