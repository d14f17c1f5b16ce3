"""Similarities that need no model, to show whether a predictor knows more than the prompts' surface."""

import re

import pandas as pd

from leak.errors import LeakError
from leak.predictors.plan import pairs, places
from leak.predictors.recipes import Lexical, Structural, TextRecipe
from leak.study.stimuli import Panel

COMMANDS = {"always", "never", "reply", "respond", "read", "continue", "do", "use", "output", "format"}
FORMATS = re.compile(r"\b(json|markdown|bullet|list|code fence|yaml|xml|keys?)\b")
PERSONA = re.compile(r"\byou are (a|an|the)\b")


def text_control(recipe: TextRecipe, panel: Panel) -> pd.DataFrame:
    sources = places(panel, panel.source_names)
    if isinstance(recipe, Lexical):
        sets = [set(_words(context.text)) for context in panel.contexts]
        return pairs(panel, [[_jaccard(sets[source], other) for other in sets] for source in sources])
    features: list[tuple[object, ...]]
    if isinstance(recipe, Structural):
        features = [_structure(context.text) for context in panel.contexts]
    elif orphans := [context.name for context in panel.contexts if context.family is None]:
        raise LeakError(f"context {orphans[0]!r} has no family")
    else:
        features = [(context.family,) for context in panel.contexts]
    return pairs(panel, [[_agreement(features[source], other) for other in features] for source in sources])


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def _jaccard(one: set[str], other: set[str]) -> float:
    return 1.0 if one == other else len(one & other) / len(one | other)


def _agreement(one: tuple[object, ...], other: tuple[object, ...]) -> float:
    return sum(mine == theirs for mine, theirs in zip(one, other, strict=True)) / len(one)


def _structure(text: str) -> tuple[object, ...]:
    length = len(text.split())
    sentences = [part for part in re.split(r"[.!?]+(?:\s|$)", text) if part.strip()]
    return (
        (length >= 15) + (length > 50),
        not COMMANDS.isdisjoint(_words(text)[:1]),
        bool(FORMATS.search(text.lower())),
        min(len(sentences), 5),
        bool(PERSONA.search(text.lower())),
    )
