"""Makes models. This is the only package that imports torch."""
