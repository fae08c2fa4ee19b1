"""The model file, and the detector on the CPU."""
