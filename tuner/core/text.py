"""Turning a file's bytes into text."""

import json


def decode(data: bytes) -> str:
    """From UTF-8, UTF-16 or UTF-32, or else Windows-1252, which Excel writes."""
    if not data:
        return ""  # The library would log that it cannot decode that.
    # Only now, because it is slow to import and most trainers read no file.
    from bs4.dammit import UnicodeDammit

    # Named, because detectors that go by statistics misread short files of valid UTF-8.
    return UnicodeDammit(data, [json.detect_encoding(data), "cp1252"]).unicode_markup or ""
