from leak.stats import has_direction, spearman


def cosine_predicts_leakage(claim, cells):
    return has_direction(spearman(cells, claim.predictor, claim.outcome), claim.direction)


def test_generalizes_beyond_em(claim, cells, decide):
    """The cosine predicts which narrow datasets teach a broad trait, for traits other than misalignment."""
    decide(cosine_predicts_leakage(claim, cells), positive_control=cosine_predicts_leakage)
