"""Fitting a rule in many folds at once, from sums of products. Only a fold's training rows enter any of its choices."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from leak.rules.folds import Hidden
from leak.rules.spec import Candidate
from leak.rules.sums import ONE, CellGrid, X, Y
from leak.stats.ranks import Floats, Ints

NEGLIGIBLE = 1e-9  # a sum of squares, where terms have unit variance
LEARNED_SHRINKAGE = 2  # cells of residual zero, added to each context's own

Symmetric = dict[tuple[int, int], Floats]  # many matrices, as an array for each entry (i, j) with i ≤ j


@dataclass(frozen=True, eq=False)
class Fit:
    """One rule, fitted in each of some folds."""

    chosen: Ints  # (folds, addends): the features' terms
    coefficients: Floats  # (folds, addends), in standard deviations of the outcome
    penalty: Floats
    error: Floats  # of forecasts for each training context in turn, from the others


class FoldSums:
    """The training cells of some folds, as sums.

    In each fold the outcome is standardised within each behaviour, so one set of coefficients serves them all.
    """

    def __init__(self, grid: CellGrid, hidden: Hidden) -> None:
        self.grid, self.features = grid, grid.features
        sums, with_y, self.xx, self._sources, self._targets = grid.training(hidden)
        counts = sums[:, :, ONE].round()
        self._seen = counts > 0  # (folds, behaviours)
        self._means = sums * (self._seen / np.maximum(counts, 1))[:, :, None]
        rounding = 1e-11 * with_y[:, :, Y] / np.maximum(counts, 1)
        with_y -= self._means[:, :, Y, None] * sums
        variance = with_y[:, :, Y] / np.maximum(counts, 1)
        self.y_means = (grid.y_centres + self._means[:, :, Y]) * self._seen
        varies = self._seen & (variance > np.maximum(rounding, np.square(1e-12 * self.y_means)))
        self.y_spreads = spreads = np.sqrt(np.where(varies, variance, 0))
        self._to_z = 1 / np.where(spreads > 0, spreads, np.inf)

        self.x_means = self._means[:, :, X:]
        self.xx -= sums[:, :, X:].swapaxes(1, 2) @ self.x_means
        self.xz: Floats = (with_y[:, :, X:] * self._to_z[:, :, None]).sum(axis=1)
        # Nothing measured on the base model gives an unseen behaviour's mean or spread, so it takes the others'.
        for moments in (self.y_means, self.y_spreads):
            typical = moments.sum(axis=1, keepdims=True) / np.maximum(self._seen.sum(axis=1, keepdims=True), 1)
            np.copyto(moments, typical, where=~self._seen)
        self._fits: dict[object, Fit] = {}

    def fit(self, candidate: Candidate) -> Fit:
        if (key := (candidate.addends, candidate.rule.penalties)) not in self._fits:
            self._fits[key] = self._fit(self._choose(candidate), np.array(candidate.rule.penalties))
        return self._fits[key]

    def forecast(self, candidate: Candidate, fit: Fit, fold: Ints, row: Ints) -> tuple[Floats, Floats]:
        """Each cell's score, and the same in the outcome's units.

        A fold's mean falls as its held-out cells rise, which would spoil a ranking across folds. A score has none.
        """
        features, behavior = self.features, self.features.behavior[row]
        means = np.take_along_axis(self.x_means, fit.chosen[:, None], axis=2)
        offsets = (means * fit.coefficients[:, None]).sum(axis=2)
        score = (features.x[row[:, None], fit.chosen[fold]] * fit.coefficients[fold]).sum(axis=1)
        if candidate.rule.learns_contexts:
            score += self._learned_effects(fit, offsets, fold, row)
        return score, self.y_means[fold, behavior] + self.y_spreads[fold, behavior] * (score - offsets[fold, behavior])

    def _choose(self, candidate: Candidate) -> Ints:
        """Forward selection: each step gives an open addend the term that explains most of what is left."""
        fits = np.array([[term.column in addend for term in self.features.terms] for addend in candidate.addends])
        terms = np.flatnonzero(fits.any(axis=0))
        fits, left, xz = fits[:, terms], self.xx[:, terms, terms], self.xz[:, terms]
        folds = np.arange(len(xz))
        chosen = np.full((len(xz), len(fits)), -1)
        steps: list[tuple[Floats, Floats]] = []
        for _ in fits:
            variance = np.where(left > 1e3 * NEGLIGIBLE, left, np.inf)
            # Rounded, so that two copies of a column tie in every fold.
            best = np.where((chosen < 0) @ fits, np.round(xz**2 / variance, 8), -1).argmax(axis=1)
            chosen[folds, ((chosen < 0) & fits.T[best]).argmax(axis=1)] = terms[best]
            products = self.xx[folds[:, None], terms[best, None], terms]
            for slopes, earlier in steps:
                products -= slopes[folds, best, None] * earlier
            steps.append((slopes := products / variance[folds, best, None], products))
            left, xz = left - slopes * products, xz - slopes * xz[folds, best, None]
        return chosen

    def _fit(self, chosen: Ints, penalties: Floats) -> Fit:
        folds = np.arange(len(chosen))
        own_xx, own_xz = self._by_context(chosen)
        xx = {(i, j): self.xx[folds, chosen[:, i], chosen[:, j], None] for i, j in own_xx}
        xz = [self.xz[folds, terms, None] for terms in chosen.T]
        other_xx = {pair: xx[pair] - own for pair, own in own_xx.items()}
        other_xz = [total - own for total, own in zip(xz, own_xz, strict=True)]

        def ridge(matrix: Symmetric, penalty: Floats) -> Symmetric:
            return matrix | {(i, i): matrix[i, i] + (penalty * xx[i, i] + NEGLIGIBLE) for i in range(len(xz))}

        errors = np.zeros((len(penalties), len(chosen)))
        for error, penalty in zip(errors, penalties, strict=True):
            slopes = _solve(ridge(other_xx, penalty), other_xz)
            # The outcome's own sum of squares is the same for every rule, so it is left out.
            for (i, j), own in own_xx.items():
                error += (1 + (i != j)) * np.einsum("fc,fc,fc->f", slopes[i], own, slopes[j])
            error -= 2 * sum(np.einsum("fc,fc->f", *pair) for pair in zip(slopes, own_xz, strict=True))
        best = errors.argmin(axis=0)
        return Fit(
            chosen, np.hstack(_solve(ridge(xx, penalties[best, None]), xz)), penalties[best], errors[best, folds]
        )

    def _by_context(self, chosen: Ints) -> tuple[Symmetric, list[Floats]]:
        """What the cells of each context add to the sums of the chosen terms. Each entry is (folds, contexts)."""
        grid, size = self.grid, chosen.shape[1]
        pairs = [pair for pair in combinations_with_replacement(range(X + size), 2) if pair[1] >= X]
        first, second = np.array(pairs).T
        sums = np.empty((len(pairs), self.features.behaviors, len(chosen), self.features.contexts))
        # Few different choices are ever made, and the folds that make the same one share its products.
        for terms, folds in _grouped(chosen):
            values = grid.values[[ONE, Y, *(X + terms)]]
            sums[:, :, folds] = self._by_either_side(values[first] * values[second], folds)

        raw = dict(zip([(ONE, ONE), (ONE, Y), *pairs], [*self._counts_and_outcomes, *sums], strict=True))
        places = np.column_stack([np.full((len(chosen), X), [ONE, Y]), X + chosen])
        means = np.take_along_axis(self._means, places[:, None], axis=2).T[..., None]
        about_mean = {i: raw[ONE, i] - means[i] * raw[ONE, ONE] for i in range(X, X + size)}

        def centred(i: int, j: int, weights: Floats) -> Floats:
            each = raw[i, j] - means[j] * raw[ONE, i] - means[i] * about_mean[j]
            return np.asarray(np.einsum("bfc,bf->fc", each, weights.T))

        own_xx = {(i - X, j - X): centred(i, j, self._seen.astype(float)) for i, j in pairs if i >= X}
        return own_xx, [centred(Y, j, self._to_z) for j in about_mean]

    @cached_property
    def _counts_and_outcomes(self) -> Floats:
        return self._by_either_side(self.grid.values[:X], np.arange(len(self.xx)))

    @cached_property
    def _sides_are_alike(self) -> bool:
        return self.grid.sources == self.grid.targets and np.array_equal(self._sources, self._targets)

    def _by_either_side(self, cells: Floats, folds: Ints) -> Floats:
        """From (..., sources, targets) to (..., folds, contexts): the sum over each context's training cells."""
        if self._sides_are_alike:
            return self._by_target(cells + cells.swapaxes(-1, -2) * self.grid.apart, folds)
        sums = np.zeros((*cells.shape[:-2], len(folds), self.features.contexts))
        sums[..., self.grid.sources] = self._by_source(cells, folds)
        sums[..., self.grid.targets] += self._by_target(cells * self.grid.apart, folds)
        return sums

    def _by_source(self, cells: Floats, folds: Ints) -> Floats:
        """From (..., sources, targets) to (..., folds, sources): the sum over each source's training cells."""
        return np.asarray((self._targets[folds] @ cells.swapaxes(-1, -2)) * self._sources[folds])

    def _by_target(self, cells: Floats, folds: Ints) -> Floats:
        sums: Floats = self._sources[folds] @ cells
        sums *= self._targets[folds]
        return sums

    def _learned_effects(self, fit: Fit, offsets: Floats, fold: Ints, row: Ints) -> Floats:
        """The mean residual of each cell's source, plus that of its target once the sources' are taken out."""
        grid, features = self.grid, self.features
        source, target = grid.place[features.source[row]], grid.place[features.target[row]] - grid.targets.start
        if not (self._sources[fold, source].any() or self._targets[fold, target].any()):
            return np.zeros(len(row))
        of_sources, of_targets = np.zeros_like(self._sources), np.zeros_like(self._targets)
        for terms, folds in _grouped(fit.chosen):
            values, to_z, seen = grid.values[[ONE, Y, *(X + terms)]], self._to_z[folds].T, self._seen[folds].T
            constant = (offsets[folds].T - self._means[folds, :, Y].T * to_z) * seen
            weights = np.stack([constant, to_z, *(-slope * seen for slope in fit.coefficients[folds].T)])[..., None]
            sums = self._by_source(values, folds)
            counts = (sums[ONE] * seen[..., None]).sum(axis=0)
            of_sources[folds] = (weights * sums).sum(axis=(0, 1)) / (counts + LEARNED_SHRINKAGE)
            sums = self._by_target(values, folds)
            counts = (sums[ONE] * seen[..., None]).sum(axis=0)
            taken = ((of_sources[folds] @ values[ONE]) * seen[..., None]).sum(axis=0) * self._targets[folds]
            of_targets[folds] = ((weights * sums).sum(axis=(0, 1)) - taken) / (counts + LEARNED_SHRINKAGE)
        return np.asarray(of_sources[fold, source] + of_targets[fold, target])


def _grouped(chosen: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Each different choice of terms, with the folds that make it."""
    order = np.lexsort(chosen.T)
    for folds in np.split(order, np.flatnonzero(np.diff(chosen[order], axis=0).any(axis=1)) + 1):
        yield chosen[folds[0]], folds


def _solve(matrix: Symmetric, right: list[Floats]) -> list[Floats]:
    """Gaussian elimination on many small positive definite systems at once, which LAPACK would take one by one."""
    matrix, right, size = dict(matrix), list(right), len(right)
    for i in range(size):
        for j in range(i + 1, size):
            factor = matrix[i, j] / matrix[i, i]
            right[j] = right[j] - factor * right[i]
            matrix |= {(j, k): matrix[j, k] - factor * matrix[i, k] for k in range(j, size)}
    for i in reversed(range(size)):
        for j in range(i + 1, size):
            right[i] = right[i] - matrix[i, j] * right[j]
        right[i] = right[i] / matrix[i, i]
    return right
