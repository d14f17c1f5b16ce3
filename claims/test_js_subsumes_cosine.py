from leak.stats import has_direction, is_negligible, partial_spearman


def test_js_subsumes_cosine(claim, cells, decide):
    """JS predicts leakage with cosine held fixed, and cosine adds nothing once JS is known."""
    js_given_cosine = partial_spearman(cells, claim.predictor, claim.outcome, given=claim.rival)
    cosine_given_js = partial_spearman(cells, claim.rival, claim.outcome, given=claim.predictor)
    decide(has_direction(js_given_cosine, claim.direction), is_negligible(cosine_given_js))
