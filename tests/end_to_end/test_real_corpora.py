import pytest

import cry_experiments as cry

pytestmark = pytest.mark.corpora


@pytest.mark.parametrize(("model", "least"), [("linear_svc", 0.70), ("mlp", 0.72), ("tabnet", 0.65)])
def test_defaults_learn_emotions_of_unseen_speakers(corpora, model, least):
    assert cry.train(model, data=corpora / "emodb").metrics["cv_uar"] >= least


def test_donateacry_is_at_chance(corpora):
    result = cry.train("tabnet", data=corpora / "donateacry")
    scores = result.report.assessment.headline
    assert (result.verdict, len(scores.predictions), scores.subjects) == ("chance", 457, 221)


def test_phone_uploads_extract_but_for_the_two_of_4_ms(corpora):
    result = cry.extract(data=corpora / "donateacry-uploads")
    assert result.extracted + result.cached == 113
    assert [reason.split(",")[0] for reason in result.reasons.values()] == ["too short: 4 ms"] * 2
