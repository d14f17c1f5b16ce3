from leak.rules.contest import beats


def test_rule_depends_on_behavior(claim, cells, decide):
    """A rule that knows which behaviour is trained forecasts leakage better than any that does not."""
    decide(beats(cells, claim.outcome, claim.contest, "behavior_blind"))
