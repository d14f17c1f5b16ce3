from leak.stats import asymmetry, has_direction


def test_rule_is_asymmetric(claim, cells, decide):
    """A directional predictor tells whether A leaks to B more than B leaks to A."""
    decide(has_direction(asymmetry(cells, claim.predictor, claim.outcome), claim.direction))
