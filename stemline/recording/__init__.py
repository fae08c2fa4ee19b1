"""Belt saved as the pipeline saw it, and tiles from it to label."""
