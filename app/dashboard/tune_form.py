"""Reading the form that tunes a shape."""

import json
import reprlib
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode

from convtune.app.forms.fields import FIELDS, TypedField, written
from convtune.app.service.tune_request import Mode, ParsedRequest, parse_request
from convtune.tuner.core.effort import Effort
from convtune.tuner.core.errors import InvalidInputError
from convtune.tuner.core.problem import Pass, Problem
from convtune.tuner.operations.registry import DEFAULT_OP, OPERATIONS

_TEXTS = ("effort", "label")
_MOST_FIELDS = 64
_OFF = "off"
_LAYER_FIELDS = {each.name for fields in FIELDS.values() for each in fields}


@dataclass
class TuneForm:
    """What was typed, kept as typed so that it can be shown again beside the errors."""

    op: str
    values: dict[str, str]
    passes: list[str]
    """Those that are ticked, under this tab or another."""
    errors: dict[str, str] = field(default_factory=dict)
    """By field; the key of one that belongs to no field is empty."""

    def __post_init__(self) -> None:
        if self.op not in OPERATIONS:
            cause = f"{reprlib.repr(self.op)} is not one of {', '.join(OPERATIONS)}"
            raise InvalidInputError("op", cause)

    @property
    def fields(self) -> list[TypedField]:
        return FIELDS[self.op]

    @property
    def possible_passes(self) -> tuple[Pass, ...]:
        return OPERATIONS[self.op].problem.passes

    @property
    def offered_passes(self) -> tuple[Pass, ...]:
        """An operation with one pass leaves nothing to choose."""
        return self.possible_passes if len(self.possible_passes) > 1 else ()

    @property
    def other_operations_passes(self) -> list[Pass]:
        """Ticked under another tab, and kept for a return to it."""
        return [each for each in Pass if each in self.passes and each not in self.offered_passes]

    @property
    def other_operations_values(self) -> dict[str, str]:
        """Typed under another tab, and kept for a return to it."""
        foreign = _LAYER_FIELDS - {each.name for each in self.fields}
        return {name: value for name, value in self.values.items() if name in foreign}

    def is_on(self, switch: str) -> bool:
        return self.values.get(switch, "") not in ("", _OFF)

    @classmethod
    def blank(cls, op: str) -> Self:
        form = cls(op, {"effort": Effort.STANDARD}, list(Pass))
        form.values |= {each.name: each.default for each in form.fields if each.is_switch}
        return form

    @classmethod
    def posted(cls, body: bytes) -> Self:
        try:
            pairs = parse_qsl(body.decode(errors="replace"), max_num_fields=_MOST_FIELDS)
        except ValueError:
            raise InvalidInputError("body", "has more fields than the form") from None
        values = {name: value.strip() for name, value in pairs if value.strip()}
        passes = [value for name, value in pairs if name == "passes"]
        return cls(values.get("op", DEFAULT_OP), values, passes)

    @classmethod
    def repeating(
        cls, problem: Problem, passes: Collection[Pass], effort: Effort, label: str | None
    ) -> Self:
        values = {name: written(value) for name, value in problem}
        form = cls(problem.op, values | {"effort": effort, "label": label or ""}, [])
        form.passes = [each for each in Pass if each in passes or each not in form.offered_passes]
        return form

    def address(self) -> str:
        """Of this form, filled in."""
        names = {"op", *_TEXTS, *_LAYER_FIELDS}
        filled = {name: value for name, value in self.values.items() if value and name in names}
        return "/tune?" + urlencode(filled | {"passes": self.passes}, doseq=True)

    def switched_to(self, op: str) -> Self:
        """Another operation's form, with all that was typed in this one."""
        other = self.blank(op)
        # A browser leaves out a box that is not ticked, and its default must not come back.
        unticked = {each.name: _OFF for each in self.fields if each.is_switch}
        other.values |= unticked | self.values
        other.passes = self.passes
        return other

    def parse(self) -> ParsedRequest | None:
        """The request, or None once `errors` says what is wrong."""
        fields: dict[str, Any] = {n: self.values[n] for n in _TEXTS if n in self.values}
        for each in self.fields:
            try:
                fields |= self._read(each)
            except InvalidInputError as error:
                self.blame(each.name, error.cause)
        passes = [each for each in self.passes if each not in self.other_operations_passes]
        if self.offered_passes and not passes:
            self.blame("passes", "choose at least one")
        if self.errors:
            return None
        mode = Mode.FORCE if "force" in self.values else Mode.AUTO
        fields |= {"op": self.op, "passes": passes or self.possible_passes}
        fields |= {"mode": mode, "wait_s": 0}
        try:
            return parse_request(json.dumps(fields).encode())
        except InvalidInputError as error:
            self.blame(error.field, error.cause)
            return None

    def blame(self, api_field: str, cause: str) -> None:
        name = api_field.partition(".")[0]
        if name in (*_TEXTS, "passes", *(each.name for each in self.fields if not each.is_switch)):
            self.errors[name] = cause
        else:
            self.errors[""] = f"{api_field}: {cause}"

    def _read(self, each: TypedField) -> dict[str, Any]:
        text = self.values.get(each.name)
        if each.is_switch:
            return {each.name: self.is_on(each.name)}
        if text is None and each.info.is_required():
            raise InvalidInputError(each.name, "is required")
        return {} if text is None else {each.name: each.read(text)}
