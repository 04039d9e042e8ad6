"""Finding sizes, settings and words in a problem's one-line text."""

import re
from enum import EnumType

from convtune.tuner.core.epilogue import Activation
from convtune.tuner.core.problem import Problem
from convtune.tuner.operations.registry import OPERATIONS

_FIELDS = {
    name: field.annotation
    for kind in OPERATIONS.values()
    for name, field in kind.problem.model_fields.items()
}
_SETTINGS = {n for n, kind in _FIELDS.items() if n not in Problem.model_fields and kind is not bool}
_CHOICES = {choice for kind in _FIELDS.values() if isinstance(kind, EnumType) for choice in kind}
_WORDS = {*OPERATIONS, *_FIELDS, *_CHOICES, "no-tf32", "segments"}
# The longest first, so that relu6 is not read as relu and 6.
_WORD = re.compile("|".join(sorted(_WORDS, key=len, reverse=True)))
_SETTING = f"(?:{'|'.join(sorted(_SETTINGS))})"
_WHOLE_WORDS = {*_SETTINGS, *Activation}
# After a number, x joins it to the next and e begins an exponent. Any other letter starts a word.
_MISSING_SPACE = re.compile(r"\d(?=[a-z])(?!x\d|e[-+]?\d)|\bof(?=\d)")


def shape_words(shape: str) -> str:
    """With a space on each side of every size and word. It is stored, so a change must migrate."""
    return f" {shape.replace('x', ' ').replace(',', ' ')} "


def search_terms(typed: str) -> list[str]:
    """What `shape_words` must hold. A number matches whole, and binds to its setting."""
    text = re.sub(r"[\s\[\]()=:]+", " ", typed.lower().replace("*", " * "))
    text = re.sub(r"(?<=\d) ?[,x\u00d7] ?(?=\d)", "x", text).replace(",", " ")
    text = _MISSING_SPACE.sub(r"\g<0> ", _WORD.sub(r" \g<0> ", text))
    # A setting that is the same on every axis is stored once.
    text = re.sub(rf"({_SETTING} +(\d+))(x\2)+(?!\S)", r"\1", text)
    terms = (" ".join(term.split()) for term in re.findall(rf"{_SETTING} +\d\S*|\S+", text))
    return [term if _may_match_in_part(term) else shape_words(term) for term in terms]


def _may_match_in_part(term: str) -> bool:
    """`last` finds channels_last, but `relu` must not find relu6."""
    return term not in _WHOLE_WORDS and not re.search(r"[\dx]", term)
