from leak.stats import has_direction, spearman


def test_cosine_predicts_emission(claim, cells, decide):
    """The closer a context is to the trained one by activation cosine, the more the behaviour leaks to it."""
    decide(has_direction(spearman(cells, claim.predictor, claim.outcome), claim.direction))
