from dataclasses import replace

import numpy as np
import pytest

from cry_experiments.evaluation.calibration import Reliability
from cry_experiments.evaluation.task import Classification, Regression
from cry_experiments.pipeline.answers import answer_as_json
from cry_experiments.pipeline.episodes import Crying
from cry_experiments.pipeline.storage import read_pipeline
from cry_experiments.web.uploads import render_card
from cry_experiments.web.wording import Card, Wording, describe_crying, in_plain_words, parse_meanings
from feature_store.audio import Span
from feature_store.errors import InputError
from tests.support import ROOT

# Of 1,000 clips, 900 are of hunger. Each class's answers are parted at a probability of 0.8.
COUNTS = Reliability([[0.8], [0.8]], [[[270, 30], [540, 10]], [[54, 6], [36, 54]]])
TASK = Classification(("hunger", "pain"), reliability=COUNTS)


def wording(task, verdict="above_chance", synthetic=False, **card):
    pipeline = read_pipeline(ROOT / "tests" / "released" / "0.2.0" / "linear_svc")
    predictor, provenance = replace(pipeline.predictor, task=task), replace(pipeline.provenance, synthetic=synthetic)
    return Wording(replace(pipeline, predictor=predictor, provenance=provenance, verdict=verdict), Card(**card))


def statement(p_pain, task=TASK, **options):
    words = wording(task, **options)
    answer = answer_as_json(
        words.pipeline.add_caveats(task.answers(np.log([[1 - p_pain, p_pain]]))).to_dict("records")[0]
    )
    said = words.describe_answer(answer)
    assert answer["unsure"] == (said.kind == "unsure"), "`predict` and the page agree"
    return said


@pytest.mark.parametrize(
    ("p_pain", "answer", "right"),
    [(0.1, "hunger", 540 / 550), (0.3, "unsure", 0.9), (0.7, "unsure", 0.1), (0.9, "pain", 0.6)],
)
def test_an_answer_must_beat_its_class_share_so_90_percent_can_be_unsure_and_60_sure(p_pain, answer, right):
    said = statement(p_pain)
    assert (said.answer, said.how_often_right) == (answer, None if answer == "unsure" else pytest.approx(right))
    assert f"right {right:.0%} of the time" in said.detail


def test_a_few_lucky_answers_or_none_are_unsure():
    task = replace(TASK, reliability=Reliability([[], [0.8]], [[[20, 17]], [[0, 0], [0, 3]]]))
    assert [statement(p_pain, task).kind for p_pain in (0.7, 0.9)] == ["unsure", "unsure"]


def test_a_screening_answer_that_is_mostly_wrong_is_given_and_says_may():
    counts = Reliability([[], []], [[[700, 10]], [[200, 90]]], toss_ups=[0.6, 0.27])
    task = Classification(TASK.classes, "pain", 0.2, counts)
    assert statement(0.3, task).headline == "This may be pain"
    assert "pain from a probability of 0.20" in wording(task).scope


@pytest.mark.parametrize("verdict", ["chance", "confounded", "unverified", "leaky", None])
def test_a_model_that_is_not_above_chance_warns_and_vouches_for_no_answer(verdict):
    said = statement(0.9, verdict=verdict)
    assert (said.kind, said.how_often_right) == ("unsure" if verdict == "chance" else "doubtful", None)
    assert (len(wording(TASK, verdict).warnings), wording(TASK).warnings) == (1, [])


def test_a_model_of_synthetic_cries_warns_whatever_its_verdict():
    assert "synthetic" in wording(TASK, synthetic=True).warnings[0]
    assert statement(0.9, synthetic=True).kind == "doubtful"


def test_a_number_comes_with_its_usual_error():
    said = wording(Regression(3), target="nips", mean_absolute_error=1.25).describe_answer(
        answer_as_json({"label": 4.5})
    )
    assert (said.headline, "off by 1.25" in said.detail) == ("nips is about 4.5", True)
    assert wording(Regression(3), "chance").describe_answer(answer_as_json({"label": 4.5})).kind == "unsure"


def test_the_limits_vouch_only_for_a_model_that_has_no_warning():
    assert "did better than a guess" in wording(TASK).limits[0]
    for doubted in (wording(TASK, "confounded"), wording(TASK, synthetic=True)):
        assert doubted.limits[0] == doubted.warnings[0]
        assert "did better" not in " ".join(doubted.limits)


def test_an_answer_has_its_class_meaning_and_an_unsure_one_has_none():
    meanings = {"pain": "A heel prick"}
    assert [statement(p_pain, meanings=meanings).meaning for p_pain in (0.9, 0.7, 0.1)] == ["A heel prick", None, None]


def test_meanings_take_any_spelling_of_a_class_and_any_signs_in_the_line():
    line = "NIPS >= 4, at a heel prick"
    for given in (f"PAIN = {line}", [f"pain={line}"], {"Pain": line.replace(" at", "\nat")}):
        assert parse_meanings(given, TASK.classes) == {"pain": line}
    for given, classes, message in [
        ("pian=A prick", TASK.classes, "Did you mean 'pain'"),
        ("pain", TASK.classes, "needs a line"),
        ({"pain": "long " * 100}, TASK.classes, "up to 300 characters"),
        ("pain=A prick", (), "predicts a number"),
    ]:
        with pytest.raises(InputError, match=message):
            parse_meanings(given, classes)


def test_crying_time_is_in_minutes_and_seconds_with_and_without_pauses():
    crying = describe_crying(Crying([Span(10.25, 40), Span(45, 81.5)], 600))
    assert crying["headline"].split() == ["Crying", "for", "1", "min", "12", "s", "of", "10", "min"]
    assert crying["seconds"] == {"recorded_seconds": 600, "crying_seconds": 72, "cry_unit_seconds": 66.25}
    assert describe_crying(Crying([], 600))["headline"] is None


def test_a_reason_is_reworded_inside_a_note_too():
    note = "1 clip left out: a@0.00-2.00 (silent: it never rises above -72 dBFS)."
    assert in_plain_words(note) == "1 clip left out: a@0.00-2.00 (silent, or far too quiet)."


def test_a_card_has_no_markup_of_its_own_no_link_and_no_image():
    html = render_card(Card(text="### Data\n<b>ward</b> [a](b) ![c](d)"))
    assert html == "<h3>Data</h3>\n<p>&lt;b&gt;ward&lt;/b&gt; [a](b) ![c](d)</p>\n"


def test_a_cards_stress_test_is_shown_as_a_table():
    assert "<td>rain</td>" in render_card(Card(text="| With | UAR |\n| --- | --- |\n| rain | 0.8 |"))
