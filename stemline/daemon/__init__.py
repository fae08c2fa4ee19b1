"""The parts joined up: the pipeline, and the service around it."""
