"""Exact restatements of a problem as another, with the copies that lead there and back."""

from convtune.tuner.rewrites.registry import choices, every_choice, inner_geometry, recipe
from convtune.tuner.rewrites.rewrite import Choice
from convtune.tuner.rewrites.steps import Buffer, Call, Move, Place, Recipe, Transfer

VERSION = 1
"""Raise it when a choice comes to mean other steps, or the move kernel changes."""

__all__ = [
    "VERSION",
    "Buffer",
    "Call",
    "Choice",
    "Move",
    "Place",
    "Recipe",
    "Transfer",
    "choices",
    "every_choice",
    "inner_geometry",
    "recipe",
]
