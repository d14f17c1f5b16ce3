"""Which cells a forecast may learn from."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leak.rules.board import Board
from leak.rules.records import Split
from leak.stats.ranks import Ints, Mask


@dataclass(frozen=True, eq=False)
class Folds:
    """Every forecast to make, and its fold. Replicate 0 is the whole table, and replicate c + 1 lacks context c."""

    board: Board
    split: Split
    unseen: Ints  # (folds, 3): the two things that the split hides, then the context that the jackknife deletes
    replicate: Ints
    row: Ints
    fold: Ints

    @classmethod
    def of(cls, board: Board, split: Split, *, jackknife: bool) -> Self:
        deleted = np.array([board.contexts, *range(board.contexts if jackknife else 0)])
        replicate, row = np.nonzero(board.scored & ~board.touches[deleted])
        first = {"targets": board.target, "behavior": board.behavior}.get(split, board.source)
        second = board.target if split == "both" else first
        unseen = np.column_stack([first[row], second[row], deleted[replicate]])
        if split == "both":
            # Hiding s and t without u is hiding s and u without t, so one fit serves three replicates.
            unseen.sort(axis=1)
        _, distinct, fold = np.unique(
            np.ravel_multi_index(tuple(unseen.T), (int(unseen.max()) + 1,) * 3), return_index=True, return_inverse=True
        )
        return cls(board, split, unseen[distinct], replicate, row, fold)

    def __len__(self) -> int:
        return len(self.unseen)

    def training(self, folds: slice) -> Mask:
        """(folds, rows)"""
        board, (first, second, deleted) = self.board, self.unseen[folds].T
        if self.split == "both":
            hidden = board.touches[first] | board.touches[second]
        else:
            key = {"sources": board.source, "targets": board.target, "behavior": board.behavior}[self.split]
            hidden = key == first[:, None]
        return np.asarray(board.fitted & ~hidden & ~board.touches[deleted])
