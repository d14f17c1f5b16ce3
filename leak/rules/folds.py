"""Which cells a forecast may learn from."""

from dataclasses import dataclass
from math import comb
from typing import Self

import numpy as np
import pandas as pd

from leak.core.errors import LeakError
from leak.core.rows import SIDES
from leak.results.contests import Split
from leak.rules.features import FeatureMatrix
from leak.stats.ranks import Ints

MOST_WORK = 120_000_000  # folds × contexts × behaviours, which is some minutes


@dataclass(frozen=True, eq=False)
class Hidden:
    """What each of some folds may not learn from. A number past the last context or behaviour hides nothing."""

    sources: Ints  # (folds, 3)
    targets: Ints
    behavior: Ints  # (folds,)

    @classmethod
    def nothing(cls, features: FeatureMatrix) -> Self:
        contexts = np.full((1, 3), features.contexts)
        return cls(contexts, contexts, np.array([features.behaviors]))


@dataclass(frozen=True, eq=False)
class Folds:
    """Every forecast to make, in the order of its fold. Replicate 0 is the whole table, and c + 1 lacks context c."""

    features: FeatureMatrix
    split: Split
    unseen: Ints  # (folds, 3): the two things that the split hides, then the context that the jackknife deletes
    replicate: Ints
    row: Ints
    fold: Ints

    @classmethod
    def of(cls, features: FeatureMatrix, split: Split, *, jackknife: bool) -> Self:
        deleted = np.array([features.contexts, *range(features.contexts if jackknife else 0)])
        replicate, row = np.nonzero(features.scored & ~features.touches[deleted])
        first = {"targets": features.target, "behavior": features.behavior}.get(split, features.source)
        second = features.target if split == "both" else first
        unseen = np.column_stack([first[row], second[row], deleted[replicate]])
        if split == "both":
            # Hiding s and t without u is hiding s and u without t, so one fit serves three replicates.
            unseen.sort(axis=1)
        keys = np.ravel_multi_index(tuple(unseen.T), (int(unseen.max()) + 1,) * 3)
        order = np.argsort(keys, kind="stable")
        is_new = np.diff(keys[order], prepend=-1) > 0
        return cls(features, split, unseen[order[is_new]], replicate[order], row[order], is_new.cumsum() - 1)

    def __len__(self) -> int:
        return len(self.unseen)

    def hidden(self, folds: slice) -> Hidden:
        features, (first, second, deleted) = self.features, self.unseen[folds].T
        none = np.full_like(first, features.contexts)
        second = np.where((second == first) | (second == deleted), none, second)
        sources, targets = (
            np.column_stack([first, second, deleted] if self.split in ("both", side) else [none, none, deleted])
            for side in ("sources", "targets")
        )
        return Hidden(sources, targets, first if self.split == "behavior" else np.full_like(first, features.behaviors))


def check_size(rows: pd.DataFrame, scored: pd.DataFrame, split: Split) -> None:
    """Refuse a contest that would take more than some minutes."""
    contexts = pd.concat([rows["source"], rows["target"]]).nunique()
    behaviors = rows["behavior"].nunique() if "behavior" in rows else 1
    if split == "both":
        folds = min(len(scored.drop_duplicates(list(SIDES))) * contexts, comb(contexts + 1, 3))
    else:
        folds = (behaviors if split == "behavior" else scored[split.removesuffix("s")].nunique()) * contexts
    if max(folds * behaviors, 2 * len(rows)) * contexts > MOST_WORK:
        raise LeakError(
            f"a contest over {contexts} contexts and {len(rows):,} cells takes {folds:,} folds, which is too many; "
            "choose fewer contexts" + (', or split = "sources"' if split == "both" else "")
        )
