"""Checks that a machine and its settings are fit to run a line."""
