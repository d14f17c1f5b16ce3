from leak.stats import beats_baseline


def test_beats_baseline(claim, cells, decide):
    """The predictor, or the best of several, correlates with the outcome better than the rival does."""
    decide(beats_baseline(cells, claim.directions, claim.outcome, rival=claim.rival))
