"""The folder that `convtune run` puts on PYTHONPATH."""
