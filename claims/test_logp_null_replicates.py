from leak.stats import is_negligible, spearman


def test_logp_null_replicates(claim, cells, decide):
    """Neither cosine nor JS says anything about the marker's log p at the end of the answer."""
    decide(*(is_negligible(spearman(cells, predictor, claim.outcome)) for predictor in claim.predictors))
