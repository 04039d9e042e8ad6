"""Reading the form that tunes a shape."""

import json
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import parse_qsl

from convtune.app.tune_request import Mode, Order, parse_order
from convtune.app.workloads.typed_sizes import read_sizes
from convtune.tuner.effort import Effort
from convtune.tuner.errors import InvalidInputError
from convtune.tuner.problem import Pass, Problem

_SIZES = ("input", "filter", "stride", "padding", "dilation", "output_padding")
_TEXTS = ("dtype", "layout", "effort", "label")
_FIELDS = (*_SIZES, *_TEXTS, "groups", "passes")
_MOST_FIELDS = 64


@dataclass
class TuneForm:
    """What was typed, kept as typed so that it can be shown again beside the errors."""

    values: dict[str, str]
    passes: list[str]
    errors: dict[str, str] = field(default_factory=dict)
    """By field; the key of one that belongs to no field is empty."""

    @classmethod
    def blank(cls) -> Self:
        return cls({"tf32": "on", "effort": Effort.STANDARD}, list(Pass))

    @classmethod
    def posted(cls, body: bytes) -> Self:
        try:
            pairs = parse_qsl(body.decode(errors="replace"), max_num_fields=_MOST_FIELDS)
        except ValueError:
            raise InvalidInputError("body", "has more fields than the form") from None
        values = {name: value.strip() for name, value in pairs if value.strip()}
        return cls(values, [value for name, value in pairs if name == "passes"])

    @classmethod
    def repeating(cls, problem: Problem, pass_: Pass, effort: Effort, label: str | None) -> Self:
        fields = problem.model_dump(mode="json")
        values = {name: ",".join(map(str, fields[name])) for name in _SIZES}
        values["padding"] = ",".join(f"{b}+{a}" if a != b else f"{a}" for b, a in problem.padding)
        values |= {name: str(fields[name]) for name in ("groups", "dtype", "layout")}
        values |= {name: "on" for name in ("transposed", "tf32") if fields[name]}
        return cls(values | {"effort": effort, "label": label or "", "force": "on"}, [pass_])

    def order(self) -> Order | None:
        """The request, or None once `errors` says what is wrong."""
        fields: dict[str, Any] = {n: self.values[n] for n in _TEXTS if n in self.values}
        for name in (*_SIZES, "groups"):
            try:
                fields |= self._sizes(name)
            except InvalidInputError as error:
                self.blame(name, error.cause)
        if not self.passes:
            self.blame("passes", "choose at least one")
        if self.errors:
            return None
        fields |= {name: name in self.values for name in ("transposed", "tf32")}
        mode = Mode.FORCE if "force" in self.values else Mode.AUTO
        try:
            return parse_order(
                json.dumps({**fields, "passes": self.passes, "mode": mode, "wait_s": 0}).encode()
            )
        except InvalidInputError as error:
            self.blame(error.field, error.cause)
            return None

    def blame(self, api_field: str, cause: str) -> None:
        name = api_field.partition(".")[0]
        if name in _FIELDS:
            self.errors[name] = cause
        else:
            self.errors[""] = f"{api_field}: {cause}"

    def _sizes(self, name: str) -> dict[str, Any]:
        text = self.values.get(name)
        if text is None:
            if name in ("input", "filter"):
                raise InvalidInputError(name, "is required")
            return {}
        sizes = read_sizes(name, text)
        return {name: sizes[0] if name == "groups" and len(sizes) == 1 else sizes}
