from leak.rules.contest import forecasts_direction
from leak.stats import asymmetry, has_direction


def test_rule_is_asymmetric(claim, cells, decide):
    """Direction matters: the base model tells whether A leaks to B more than B leaks to A."""
    if claim.contest:
        decide(forecasts_direction(cells, claim.outcome, claim.contest))
    else:
        decide(has_direction(asymmetry(cells, claim.predictor, claim.outcome), claim.direction))
