"""Requests from the log that cuDNN 9 writes."""
