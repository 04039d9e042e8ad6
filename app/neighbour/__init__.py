"""Sharing a GPU with a job that matters more."""
