"""Benchmarks. Run each from the checkout with `python -m benchmarks.NAME`."""
