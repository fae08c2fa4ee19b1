"""Stemline: one pick per stem, in millimetres, from a line-scan camera."""
