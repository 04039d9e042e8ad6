"""Reading JSON and JSON Lines as editors, shells and jq save them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from convtune.tuner.core.errors import InvalidInputError
from convtune.tuner.core.record import LONGEST_KEY, abridged
from convtune.tuner.core.text import decode

MAX_VALUES = 200_000
"""In one object. That is a run of 7,500 candidates, which takes some 60 MB to check."""

# The same as in pydantic's parser, which reads request bodies.
_MAX_NESTING = 200
_TOO_DEEP = f"is nested more than {_MAX_NESTING} levels deep"
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_TRAILING_COMMA = re.compile(r",\s*[\]}]")
_BATCH_OPENING = re.compile(r'\{\s*"requests"\s*:\s*\[')
# Up to the next comma or bracket that is not within a string.
_NEXT_MARK = re.compile(r'(?:[^",\[\]{}]++|"(?:[^"\\]++|\\.)*+"?)*+(.?)', re.DOTALL)
_DEPTH_CHANGE = {"[": 1, "{": 1, "]": -1, "}": -1}


class TooManyValuesError(InvalidInputError):
    """One object is too large to be decoded."""


def read_objects(
    data: bytes, most_values: int = MAX_VALUES
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object, alone, in a list or in a batch, and its place. Raises InvalidInputError."""
    if data.startswith(b"\x1f\x8b"):
        raise InvalidInputError("file", "is compressed; unpack it with gunzip first")
    return objects_in(decode(data), most_values)


def objects_in(text: str, most_values: int = MAX_VALUES) -> Iterator[tuple[str, dict[str, Any]]]:
    for place, value in _Scanner(text, most_values).values():
        if not isinstance(value, dict):
            raise InvalidInputError(place, "expected a JSON object")
        yield place, value


def require_format(fields: dict[str, Any], name: str, newest: int, kind_of_file: str) -> None:
    """Check a line's `format` and `version` before the fields that they give a meaning to."""
    if fields.get("format") != name:
        raise InvalidInputError("format", f"is not {name!r}, so this is not {kind_of_file}")
    version = fields.get("version")
    if type(version) is not int or version < 1:
        raise InvalidInputError("version", "must be a positive whole number")
    if version > newest:
        raise InvalidInputError(
            "version", f"is from a newer release; this one reads up to {newest}. Upgrade convtune"
        )


class _Scanner:
    """Walks lists itself, since the decoder does not say where each item began."""

    def __init__(self, text: str, most_values: int) -> None:
        self._text = text
        self._most_values = most_values
        self._could_be_too_large = sum(map(text.count, ",[{")) >= most_values
        self._empty_lists = 0
        self._decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
        self._at, self._line = 0, 1

    def values(self) -> Iterator[tuple[str, Any]]:
        while self._peek():
            if self._take("["):
                yield from self._items("item")
            elif batch := _BATCH_OPENING.match(self._text, self._at):
                self._move(batch.end())
                yield from self._items("request")
                self._expect("}", "a batch holds only requests")
            elif self._peek() == ",":
                column = self._at - self._text.rfind("\n", 0, self._at)
                cause = "remove the trailing comma, or put the objects in a list"
                raise InvalidInputError(f"line {self._line}, column {column}", cause)
            else:
                yield self._value(f"line {self._line}")

    def _items(self, noun: str) -> Iterator[tuple[str, Any]]:
        if self._take("]"):
            self._empty_lists += 1
            if self._empty_lists > self._most_values:
                raise self._too_many(f"line {self._line}")
            return
        line, number = 0, 0
        while True:
            self._peek()
            line, number = self._line, number + 1 if self._line == line else 1
            yield self._value(f"line {line}, {noun} {number}" if number > 1 else f"line {line}")
            if not self._take(","):
                return self._expect("]", "expected a comma, or the end of the list")

    def _value(self, place: str) -> tuple[str, Any]:
        if self._could_be_too_large and self._is_too_large():
            raise self._too_many(place)
        try:
            value, end = self._decoder.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            raise InvalidInputError(place, f"is not valid JSON: {_described(error)}") from None
        except RecursionError:
            raise InvalidInputError(place, _TOO_DEEP) from None
        except ValueError as error:
            raise InvalidInputError(place, f"cannot be read: {error}") from None
        _require_shallow(place, value)
        self._move(end)
        return place, value

    def _is_too_large(self) -> bool:
        """Of the next value. Counted in the text, since decoding makes 64 bytes or more of each."""
        depth = values = change = 0
        for found in _NEXT_MARK.finditer(self._text, self._at):
            closed, change = change < 0, _DEPTH_CHANGE.get(found[1], 0)
            if closed and change > 0:
                # A line was cut short and has run into later ones, as the decoder will say.
                break
            depth, values = depth + change, values + (change >= 0)
            if depth <= 0 or values > self._most_values:
                break
        return values > self._most_values

    def _too_many(self, place: str) -> TooManyValuesError:
        return TooManyValuesError(place, f"holds more than {self._most_values:,} values")

    def _expect(self, mark: str, cause: str) -> None:
        if not self._take(mark):
            if _TRAILING_COMMA.match(self._text, self._at):
                cause = "remove the trailing comma"
            raise InvalidInputError(f"line {self._line}", f"is not valid JSON: {cause}")

    def _take(self, mark: str) -> bool:
        if found := self._peek() == mark:
            self._move(self._at + 1)
        return found

    def _peek(self) -> str:
        """Skip to the next character that is not space, and return it; at the end, nothing."""
        found = _NOT_SPACE.search(self._text, self._at)
        if found is None:
            return ""
        self._move(found.start())
        return found[0]

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to


def _described(error: json.JSONDecodeError) -> str:
    text, at = error.doc, error.pos
    # Python points at what follows the comma, and from 3.13 at the comma itself.
    comma = len(text[: at + text.startswith(",", at)].rstrip()) - 1
    if comma >= 0 and _TRAILING_COMMA.match(text, comma):
        error = json.JSONDecodeError("remove the trailing comma", text, comma)
    return f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"


def _require_shallow(place: str, value: Any) -> None:
    level = [value]
    for _ in range(_MAX_NESTING + 1):
        nested = [each for each in level if isinstance(each, dict | list)]
        if not nested:
            return
        level = [v for each in nested for v in (each.values() if isinstance(each, dict) else each)]
    raise InvalidInputError(place, _TOO_DEEP)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"the field {abridged(name, LONGEST_KEY)!r} is given twice")
        fields[name] = value
    return fields
