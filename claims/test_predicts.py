from leak.stats import has_direction, spearman


def test_predicts(claim, cells, decide):
    """The predictor correlates with the outcome, in its direction."""
    decide(has_direction(spearman(cells, claim.predictor, claim.outcome), claim.direction))
