from leak.rules.contest import beats


def test_instruction_breaks_geometry(claim, cells, decide):
    """Where a system prompt asks for a behaviour, the rule forecasts it better than the cosine does."""
    decide(beats(cells, claim.outcome, claim.contest, "cosine"))
