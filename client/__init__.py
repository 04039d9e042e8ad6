"""What runs inside a caller's process."""
