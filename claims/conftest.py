"""What the bundled claims share, and a predictor that is written as yours would be."""

import pytest

import leak
from leak.fixtures.plugin import run_of


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    # Under xdist the controller collects nothing, so it must be told that claims are coming.
    run_of(session.config)


@leak.predictor
def cosine_over_layers(study, centroids, first, last):
    """Cosine to the source, averaged over layers.

    It is the mean of the centred cosines from the first layer to the last, so that no single layer has to be chosen.
    """
    total = 0
    for layer in range(last, first - 1, -1):  # a pass keeps the layers under the one that it reads
        points = centroids(study, layer=layer)
        directions = points.div((points**2).sum(axis=1) ** 0.5, axis=0)
        total += directions @ directions.T
    return total / (last - first + 1)
