"""Exact restatements of a problem as another, with the copies that lead there and back."""

from convtune.tuner.rewrites.registry import choices, every_choice, inner_geometry, recipe
from convtune.tuner.rewrites.rewrite import Choice
from convtune.tuner.rewrites.steps import Buffer, Call, Move, Place, Recipe, Transfer
from convtune.tuner.rewrites.unfused import UNFUSED

VERSION = 1
"""Raise it when a choice comes to mean other steps, or a kernel that runs them changes."""

__all__ = [
    "UNFUSED",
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
