"""Fitting a rule in many folds at once, from sums of products. Only a fold's training rows enter any of its choices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leak.rules.board import Board
from leak.rules.spec import Entered
from leak.stats.ranks import Floats, Ints, Mask

NEGLIGIBLE = 1e-9  # a sum of squares, where terms have unit variance
LEARNED_SHRINKAGE = 2  # cells of residual zero, added to each context's own


@dataclass(frozen=True, eq=False)
class Fit:
    chosen: Ints  # (folds, slots): the board's terms
    coefficients: Floats  # (folds, slots), in standard deviations of the outcome
    penalty: Floats
    error: Floats  # of forecasts for each training context in turn, from the others


class Training:
    """In each fold the outcome is standardised within each behaviour, so one set of coefficients serves them all."""

    def __init__(self, board: Board, rows: Mask) -> None:
        self.board, self.weights = board, rows.astype(float)
        member = np.eye(board.behaviors)[board.behavior]
        counts = self.weights @ member
        at_least_one = np.maximum(counts, 1)
        self.y_means = (self.weights * board.y) @ member / at_least_one
        deviations = self.weights * (board.y - self.y_means[:, board.behavior])
        self.y_spreads = np.sqrt(np.square(deviations) @ member / at_least_one)
        varies = self.y_spreads > 1e-12 * np.abs(self.y_means)
        self.z = deviations / np.where(varies, self.y_spreads, np.inf)[:, board.behavior]
        self.x_means = np.stack([self.weights @ (board.x * each[:, None]) for each in member.T], axis=1)
        self.x_means /= at_least_one[:, :, None]

        xx = _summed(self.weights, board.x) - (self.x_means * counts[:, :, None]).transpose(0, 2, 1) @ self.x_means
        self.xx: Floats = xx
        self.xz: Floats = self.z @ board.x
        # Nothing measured on the base model gives an unseen behaviour's mean or spread, so it takes the others'.
        seen = counts > 0
        for moments in (self.y_means, self.y_spreads):
            typical = moments.sum(axis=1, keepdims=True) / np.maximum(seen.sum(axis=1, keepdims=True), 1)
            np.copyto(moments, typical, where=~seen)

    def fit(self, entered: Entered) -> Fit:
        chosen = self._choose(entered)
        folds = np.arange(len(chosen))
        xx = self.xx[folds[:, None, None], chosen[:, :, None], chosen[:, None, :]]
        xz = self.xz[folds[:, None], chosen][:, :, None]
        own_xx, own_xz = self._by_context(chosen)
        penalties = np.array(entered.rule.penalties)
        ridges = [np.eye(chosen.shape[1]) * (penalty * xx + NEGLIGIBLE) for penalty in penalties]
        errors = np.empty((len(penalties), len(chosen)))
        for error, ridge in zip(errors, ridges, strict=True):
            slopes = np.linalg.solve((xx + ridge)[:, None] - own_xx, xz[:, None] - own_xz)
            # The outcome's own sum of squares is the same for every rule, so it is left out.
            error[:] = (slopes * (own_xx @ slopes - 2 * own_xz)).sum(axis=(1, 2, 3))
        best = errors.argmin(axis=0)
        coefficients = np.linalg.solve(xx + np.array(ridges)[best, folds], xz)[:, :, 0]
        return Fit(chosen, coefficients, penalties[best], errors[best, folds])

    def forecast(self, entered: Entered, fit: Fit, fold: Ints, row: Ints) -> tuple[Floats, Floats]:
        """Each cell's score, and the same in the outcome's units.

        A fold's mean falls as its held-out cells rise, which would spoil a ranking across folds. A score has none.
        """
        board, behavior = self.board, self.board.behavior[row]
        slopes = np.zeros_like(self.xz)
        np.add.at(slopes, (np.arange(len(slopes))[:, None], fit.chosen), fit.coefficients)
        offsets = (self.x_means @ slopes[:, :, None])[:, :, 0]
        score = (board.x[row[:, None], fit.chosen[fold]] * fit.coefficients[fold]).sum(axis=1)
        if entered.rule.learns_contexts:
            left = self.z - self.weights * (slopes @ board.x.T - offsets[:, board.behavior])
            for side in (board.source, board.target):
                member = np.eye(board.contexts)[side]
                effects = left @ member / (self.weights @ member + LEARNED_SHRINKAGE)
                left -= self.weights * effects[:, side]
                score += effects[fold, side[row]]
        return score, self.y_means[fold, behavior] + self.y_spreads[fold, behavior] * (score - offsets[fold, behavior])

    def _choose(self, entered: Entered) -> Ints:
        """Forward selection: each step fills an empty slot with the term that explains most of what is left."""
        fits = np.array([[term.column in slot for term in self.board.terms] for slot in entered.slots])
        terms = np.flatnonzero(fits.any(axis=0))
        fits, xx, xz = fits[:, terms], self.xx[:, terms[:, None], terms], self.xz[:, terms]
        folds = np.arange(len(xz))
        chosen = np.full((len(xz), len(fits)), -1)
        for _ in fits:
            variance = np.diagonal(xx, axis1=1, axis2=2)
            variance = np.where(variance > 1e3 * NEGLIGIBLE, variance, np.inf)
            # Rounded, so that two copies of a column tie in every fold.
            best = np.where((chosen < 0) @ fits, np.round(xz**2 / variance, 8), -1).argmax(axis=1)
            chosen[folds, ((chosen < 0) & fits.T[best]).argmax(axis=1)] = terms[best]
            slopes = xx[folds, best] / variance[folds, best, None]
            xz = xz - slopes * xz[folds, best, None]
            xx = xx - slopes[:, :, None] * xx[folds, best][:, None]
        return chosen

    def _by_context(self, chosen: Ints) -> tuple[Floats, Floats]:
        """What the cells of each context add to the sums: (folds, contexts, slots, slots) and (..., slots, 1)."""
        rows, weights, z = self._cells_by_context
        contexts, size = len(rows), chosen.shape[1]
        xx, xz = np.empty((len(chosen), contexts, size, size)), np.empty((len(chosen), contexts, size, 1))
        # Few different choices are ever made, and the folds that make the same one share its products.
        choices, choice_of = np.unique(chosen, axis=0, return_inverse=True)
        for number, terms in enumerate(choices):
            folds = np.flatnonzero(choice_of == number)
            x, means = self.board.x[:, terms][rows], self.x_means[folds][:, :, terms]
            own, own_z = weights[:, :, folds], z[:, :, folds]
            products = (own @ _products(x)).sum(axis=1).reshape(contexts, -1, size, size)
            # Centring: Σ (x - m)(x - m)ᵀ = Σ xxᵀ - hmᵀ - mhᵀ, where h = Σ x - nm / 2.
            half = (own @ x).transpose(0, 2, 1, 3) - self._counts[:, folds, :, None] * means / 2
            cross = half.transpose(0, 1, 3, 2) @ means
            xx[folds] = (products - cross - cross.transpose(0, 1, 3, 2)).transpose(1, 0, 2, 3)
            sums = (own_z @ x).sum(axis=1) - (self._z_sums[:, folds, :, None] * means).sum(axis=2)
            xz[folds, :, :, 0] = sums.transpose(1, 0, 2)
        return xx, xz

    @cached_property
    def _cells_by_context(self) -> tuple[Ints, Floats, Floats]:
        """(contexts, behaviours, cells) rows, padded; and (contexts, behaviours, folds, cells) weights and outcomes."""
        board = self.board
        member = board.touches[:-1, None] & (board.behavior == np.arange(board.behaviors)[:, None])
        rows = np.argsort(~member, axis=2, kind="stable")[:, :, : member.sum(axis=2).max()]
        real = np.take_along_axis(member, rows, axis=2)[:, :, None]
        weights, z = (np.ascontiguousarray(np.moveaxis(each[:, rows], 0, 2)) * real for each in (self.weights, self.z))
        return rows, weights, z

    @cached_property
    def _counts(self) -> Floats:
        return np.asarray(self._cells_by_context[1].sum(axis=3).transpose(0, 2, 1))

    @cached_property
    def _z_sums(self) -> Floats:
        return np.asarray(self._cells_by_context[2].sum(axis=3).transpose(0, 2, 1))


def _products(x: Floats) -> Floats:
    return (x[..., :, None] * x[..., None, :]).reshape(*x.shape[:-1], -1)


def _summed(weights: Floats, x: Floats) -> Floats:
    """(folds, terms, terms) sums of products, a term at a time so that no (rows, terms, terms) array is held."""
    return np.stack([weights @ (x * column[:, None]) for column in x.T], axis=1)
