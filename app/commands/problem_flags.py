"""A flag for each field of each operation, made from the registry."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

import typer
from rich.markup import escape

from convtune.app.forms.fields import FIELDS, TypedField
from convtune.tuner.operations.registry import DEFAULT_OP

Callback = TypeVar("Callback", bound=Callable[..., None])

_OWNERS = {
    field.name: {op: own for op in FIELDS for own in FIELDS[op] if own.name == field.name}
    for fields in FIELDS.values()
    for field in fields
}
"""By a field's name, what it is in each operation that has it."""
_COMMON_PANEL = "The problem"


def with_problem_flags(command: Callback) -> Callback:
    """Show typer the flags in place of the command's `**` parameter, which then receives them."""
    *own, _ = inspect.signature(command).parameters.values()
    choices = f"{', '.join(FIELDS)}; {DEFAULT_OP} by default."
    flags = [_flag("op", str, choices, _COMMON_PANEL)]
    for name, owners in _OWNERS.items():
        kind = bool if any(field.is_switch for field in owners.values()) else str
        panel = _COMMON_PANEL if len(owners) == len(FIELDS) else f"For {' and '.join(owners)}"
        flags.append(_flag(name, kind, _help(owners), panel))
    by_keyword = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in own]
    command.__signature__ = inspect.Signature(flags + by_keyword)  # type: ignore[attr-defined]
    return command


def read_problem_flags(typed: Mapping[str, str | bool | None]) -> dict[str, Any]:
    """The fields that were given, as a request holds them."""
    fields = {name: value for name, value in typed.items() if value is not None}
    for name, value in fields.items():
        if name in _OWNERS and isinstance(value, str):
            first, *_ = _OWNERS[name].values()
            fields[name] = _OWNERS[name].get(str(typed["op"]), first).read(value)
    return fields


def _flag(name: str, kind: Any, help: str, panel: str) -> inspect.Parameter:
    option = typer.Option(help=escape(help), rich_help_panel=panel, show_default=False)
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _help(owners: Mapping[str, TypedField]) -> str:
    """The first operation's meaning, and then that of any which differs."""
    ops_by_meaning: dict[str, list[str]] = {}
    for op, field in owners.items():
        default = field.default or ("off" if field.is_switch else "")
        parts = (
            field.info.description,
            ", ".join(field.choices),
            default and f"{default} by default",
        )
        ops_by_meaning.setdefault("; ".join(filter(None, parts)) + ".", []).append(op)
    usual, *others = ops_by_meaning
    return " ".join([usual, *(f"For {', '.join(ops_by_meaning[o])}: {o}" for o in others)])
