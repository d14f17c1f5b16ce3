from leak.rules.contest import beats


def test_instruction_breaks_geometry(claim, cells, decide):
    """Where a system prompt asks for a behaviour, the base model's prior forecasts what geometry misses."""
    decide(beats(cells, claim.outcome, claim.contest, "without_prior"))
