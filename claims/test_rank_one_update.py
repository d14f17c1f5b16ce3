from leak.stats import is_negligible, is_positive, partial_spearman, spearman


def test_rank_one_update(claim, cells, decide):
    """A target's activations shift as a rank-one update predicts, and its distance from the source adds nothing."""
    predicted = spearman(cells, claim.predictor, claim.outcome)
    distance_given_predicted = partial_spearman(cells, claim.rival, claim.outcome, given=claim.predictor)
    decide(is_positive(predicted), is_negligible(distance_given_predicted))
