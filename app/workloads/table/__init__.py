"""Requests from CSV and other tables with a header."""
