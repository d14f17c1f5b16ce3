from leak.stats import has_direction, partial_spearman


def test_outlasts_length(claim, cells, decide, study, model, centroids, divergences, measurer):
    """The predictor works with the prompt's length held fixed."""
    assert len(centroids(study, layer=1)) == len(divergences(study, over="first_token")) == 6
    assert model(study).network is not model(study).tokenizer
    assert set(measurer.of_study(study, study.spec.predictors)) == {"cos", "kl"}
    evidence = partial_spearman(cells, claim.predictor, claim.outcome, given=claim.rival)
    decide(has_direction(evidence, claim.direction))
