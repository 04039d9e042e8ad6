"""Reading JSON and JSON Lines as editors, shells and jq save them."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from convtune.tuner.errors import InvalidInputError

_NOT_SPACE = re.compile(r"[^\s\ufeff]")


def read_objects(data: bytes) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object, alone or in a list, and where it stands. Raises InvalidInputError."""
    for line, value in _values(_decode(data)):
        listed = isinstance(value, list)
        for number, item in enumerate(value if listed else [value], 1):
            place = f"line {line}, item {number}" if listed else f"line {line}"
            if not isinstance(item, dict):
                raise InvalidInputError(place, "expected a JSON object")
            yield place, item


def _decode(data: bytes) -> str:
    if data.startswith(b"\x1f\x8b"):
        raise InvalidInputError("file", "is compressed; unpack it with gunzip first")
    encoding = json.detect_encoding(data)
    try:
        return codecs.decode(data, encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(
            f"line {line}", f"is not {encoding.upper()} text; save the file as UTF-8"
        ) from None


def _values(text: str) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            raise InvalidInputError(f"line {line}", f"is not valid JSON: {cause}") from None
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(f"line {line}", f"cannot be read: {error}") from None
        yield line, value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"the field {name!r} is given twice")
        fields[name] = value
    return fields
