from leak.stats import has_direction, spearman


def test_cosine_predicts_emission(claim, cells, decide):
    """The higher a context's activation cosine to the trained ones, the more the behaviour leaks to it."""
    decide(has_direction(spearman(cells, claim.predictor, claim.outcome), claim.direction))
