from leak.stats import arms_differ


def test_arms_differ(claim, cells, decide):
    """The outcome differs between two training conditions, on the same cells."""
    decide(arms_differ(cells, claim.outcome, claim.arms, claim.direction))
