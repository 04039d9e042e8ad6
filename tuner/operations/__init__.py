"""One module for each operation. registry.py lists them."""
