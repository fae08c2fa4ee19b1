"""Drawn leaves on a drawn belt, with exact truth: the demo, the tests' oracle and the training data."""
