"""The sums of products that a fit needs, for many folds at once and without a pass over each fold's cells."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from leak.rules.features import FeatureMatrix
from leak.rules.folds import Hidden
from leak.stats.ranks import Floats

ONE, Y, X = 0, 1, 2  # where a cell's values are: 1, its outcome, and then its terms


class TrainingSums(NamedTuple):
    """The sums over the training cells of each of some folds."""

    values: Floats  # (folds, behaviours, values)
    with_y: Floats  # the same, of each value times the outcome
    xx: Floats  # (folds, terms, terms)
    sources: Floats  # (folds, sources): 1 for those that it keeps
    targets: Floats


class CellGrid:
    """The cells that may be fitted, as behaviours by sources by targets. The others are zero.

    Contexts are renumbered so that the sources come first and the targets last, which makes each side a slice.
    """

    def __init__(self, features: FeatureMatrix) -> None:
        self.features, size = features, features.contexts
        is_source, is_target = (np.isin(np.arange(size), side) for side in (features.source, features.target))
        self.place = np.append(np.argsort(np.argsort(1 * is_target - is_source, kind="stable")), size)
        places = [self.place[side] for side in (features.source, features.target)]
        self.sources, self.targets = slice(0, places[0].max() + 1), slice(places[1].min(), size)

        # From the median, which a few huge outcomes do not move away from the small ones.
        self.y_centres = pd.Series(features.y).groupby(features.behavior).median().to_numpy()
        y = features.y - self.y_centres[features.behavior]
        values = np.column_stack([np.ones(len(y)), y, features.x]) * features.fitted[:, None]
        # The extra row and column, of zeros, stand for a context that is not on that side.
        self._cells = np.zeros(
            (self.sources.stop + 1, size - self.targets.start + 1, features.behaviors, values.shape[1])
        )
        self._cells[places[0], places[1] - self.targets.start, features.behavior] = values
        self.values = np.ascontiguousarray(self._cells[:-1, :-1].transpose(3, 2, 0, 1))  # (values, behaviours, s, t)
        self.apart = np.arange(size)[self.sources, None] != np.arange(size)[self.targets]
        by_side = (self._cells.transpose(0, 2, 1, 3), self._cells.transpose(1, 2, 0, 3))
        of_sources, of_targets = (each.swapaxes(2, 3) @ each for each in by_side)
        # (each source, each target and the whole table; behaviours; values; values)
        self._margins = np.concatenate([of_sources, of_targets, of_sources.sum(axis=0, keepdims=True)])
        self._of_all_behaviors = self._margins[:, :, X:, X:].sum(axis=1).reshape(len(self._margins), -1)

    def training(self, hidden: Hidden) -> TrainingSums:
        """The table's sums, less those of the hidden sources and targets, plus those of the cells that are both."""
        last_source, last_target = (size - 1 for size in self._cells.shape[:2])
        sources = np.minimum(self.place[hidden.sources], last_source)
        targets = self.place[hidden.targets] - self.targets.start
        targets[targets < 0] = last_target
        folds = np.arange(len(sources))[:, None]
        kept = np.ones((len(folds), last_source + last_target + 3))
        kept[folds, sources] = kept[folds, last_source + 1 + targets] = 0

        weights = kept - 1
        weights[:, -1] = 1
        is_seen = hidden.behavior[:, None] != np.arange(self.features.behaviors)
        both = self._cells[sources[:, :, None], targets[:, None]].reshape(len(folds), -1, *self._cells.shape[2:])
        both *= is_seen[:, None, :, None]

        first = np.tensordot(weights, self._margins[:, :, :X], 1) * is_seen[:, :, None, None]
        first += both[..., :X].transpose(0, 2, 3, 1) @ both.transpose(0, 2, 1, 3)
        terms = both[..., X:].reshape(len(folds), -1, both.shape[3] - X)
        xx = terms.swapaxes(1, 2) @ terms
        xx += (weights @ self._of_all_behaviors).reshape(xx.shape)
        for fold, behavior in np.argwhere(~is_seen):
            xx[fold] -= np.tensordot(weights[fold], self._margins[:, behavior, X:, X:], 1)
        kept_sources, kept_targets = kept[:, :last_source], kept[:, last_source + 1 : -2]
        # Where the hidden cells hold nearly all of the outcome's variance, subtracting them leaves mostly rounding.
        for fold, behavior in np.argwhere(is_seen & (first[:, :, Y, Y] < 1e-4 * self._margins[-1, :, Y, Y])):
            y = self.values[Y, behavior] * np.outer(kept_sources[fold], kept_targets[fold])
            first[fold, behavior, Y] = np.tensordot(self.values[:, behavior], y)
        first[:, :, ONE, Y] = first[:, :, Y, ONE]
        return TrainingSums(first[:, :, ONE], first[:, :, Y], xx, kept_sources, kept_targets)
