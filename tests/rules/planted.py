"""Synthetic matrices whose true rule is known, and a slow contest written with scikit-learn."""

from itertools import product

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from leak.rules.spec import ContestSpec

SPEC = ContestSpec(features={"cosine": ["cos"], "rank_one": ["gain"], "prior": ["prior"]})


def world(kind, contexts=12, behaviors=2, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    vectors = (rng.normal(size=(contexts, 4)) + 1) * np.exp(rng.normal(0, 0.5, (contexts, 1)))
    s, t, b = np.array([cell for cell in product(*map(range, (contexts, contexts, behaviors))) if cell[0] != cell[1]]).T
    dots, norms = (vectors @ vectors.T)[s, t], np.linalg.norm(vectors, axis=1)
    cos, gain, prior = dots / norms[s] / norms[t], dots / norms[s] ** 2, rng.normal(size=(contexts, behaviors))[t, b]
    truth = {"symmetric": cos, "rank_one": gain, "behavior": cos + prior, "noise": rng.normal(size=len(s))}[kind]
    y = (truth / truth.std() + noise * rng.normal(size=len(s))) * (1 + 3 * b) - 10 * b
    keys = {name: [f"c{each:02}" for each in side] for name, side in (("source", s), ("target", t))}
    return pd.DataFrame(keys | {"behavior": b.astype(str), "cos": cos, "gain": gain, "prior": prior, "y": y})


def slow_forecasts(features, penalties):
    """A ridge of all the terms with both contexts unseen, its penalty chosen a training context at a time."""
    forecasts = np.empty(len(features.y))
    for s, t in {tuple(sorted(pair)) for pair in zip(features.source, features.target, strict=True)}:
        train = ~np.isin(features.source, (s, t)) & ~np.isin(features.target, (s, t))
        test = np.isin(features.source, (s, t)) & np.isin(features.target, (s, t))
        x_means = pd.DataFrame(features.x[train]).groupby(features.behavior[train]).mean().to_numpy()[features.behavior]
        groups = pd.Series(features.y[train]).groupby(features.behavior[train])
        mean, spread = (each.to_numpy()[features.behavior] for each in (groups.mean(), groups.std(ddof=0)))
        x, z = (
            (features.x - x_means) / np.linalg.norm((features.x - x_means)[train], axis=0),
            (features.y - mean) / spread,
        )
        errors = np.zeros(len(penalties))
        for (number, penalty), context in product(enumerate(penalties), set(features.source[train])):
            own = (features.source == context) | (features.target == context)
            model = Ridge(penalty, fit_intercept=False).fit(x[train & ~own], z[train & ~own])
            errors[number] += np.square(model.predict(x[train & own]) - z[train & own]).sum()
        model = Ridge(penalties[errors.argmin()], fit_intercept=False).fit(x[train], z[train])
        forecasts[test] = mean[test] + spread[test] * model.predict(x[test])
    return forecasts
