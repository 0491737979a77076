import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from cry_experiments.evaluation.calibration import Reliability, SimilarAnswers
from cry_experiments.evaluation.task import Classification, task_from_dict

CLASSES, PAIN = ("bath", "pain"), 1


def out_of_fold(*kinds, **columns):
    """Each kind is a number of subjects, each one's number of clips, their label and their probability of pain."""
    rows = [
        (f"{kind}-{subject}", label, p_pain)
        for kind, (subjects, clips, label, p_pain) in enumerate(kinds)
        for subject in range(subjects)
        for _ in range(clips)
    ]
    table = pd.DataFrame(rows, columns=["group", "label", "p_pain"])
    is_pain = table["p_pain"] > columns.get("threshold", 0.5)
    return table.assign(p_bath=1 - table["p_pain"], predicted=np.where(is_pain, "pain", "bath"), **columns)


def how_often_right(reliability, p_pain):
    return reliability.how_often_right(np.array([PAIN]), np.array([[1 - p_pain, p_pain]]))[0]


def test_a_subject_counts_once_however_many_clips_it_has():
    reliability = Reliability.of(out_of_fold((1, 200, "pain", 0.9), (9, 1, "bath", 0.9), (9, 1, "bath", 0.1)), CLASSES)
    assert how_often_right(reliability, 0.9) == pytest.approx(0.1)
    assert SimilarAnswers.of(reliability, PAIN, 0.9).subjects == 10
    assert reliability.is_unsure(PAIN, 0.9)


@pytest.mark.parametrize(("subjects", "unsure"), [(3, True), (20, False)])
def test_many_right_clips_of_a_few_subjects_vouch_for_nothing(subjects, unsure):
    reliability = Reliability.of(out_of_fold((subjects, 100, "pain", 0.9), (20, 5, "bath", 0.1)), CLASSES)
    assert reliability.is_unsure(PAIN, 0.9) == np.isnan(how_often_right(reliability, 0.9)) == unsure


def test_a_toss_up_is_never_reliable_though_all_its_like_were_right():
    table = out_of_fold((25, 1, "pain", 0.52), (25, 1, "pain", 0.95), (50, 1, "bath", 0.1))
    counted_in_clips = Reliability([[], []], [[[50, 0]], [[0, 50]]])
    for reliability in (Reliability.of(table, CLASSES), counted_in_clips):
        assert reliability.is_unsure(PAIN, 0.51)
        assert np.isnan(how_often_right(reliability, 0.51))
        assert (reliability.is_unsure(PAIN, 0.95), how_often_right(reliability, 0.95)) == (False, 1)


def test_a_weak_answer_borrows_nothing_from_clear_ones():
    table = out_of_fold((5, 1, "pain", 0.65), (5, 1, "bath", 0.65), (30, 1, "pain", 0.95), (30, 1, "bath", 0.1))
    assert how_often_right(Reliability.of(table, CLASSES), 0.62) == pytest.approx(0.5)


def test_a_screens_toss_ups_lie_at_its_threshold():
    kinds = (10, 1, "pain", 0.21), (30, 1, "pain", 0.4), (20, 1, "bath", 0.4), (200, 1, "bath", 0.05)
    reliability = Reliability.of(out_of_fold(*kinds, threshold=0.2), CLASSES)
    assert (reliability.is_unsure(PAIN, 0.22), reliability.is_unsure(PAIN, 0.4)) == (True, False)


def test_it_is_stored_as_json_and_read_from_format_3():
    task = Classification(CLASSES, reliability=Reliability.of(out_of_fold((9, 3, "pain", 0.9)), CLASSES))
    assert task_from_dict(json.loads(json.dumps(asdict(task), allow_nan=False))) == task
    old = task_from_dict({"classes": CLASSES, "reliability": {"edges": [[], []], "counts": [[[50, 5]], [[10, 40]]]}})
    assert old.answers(np.log([[0.1, 0.9]]))["how_often_right"][0] == pytest.approx(0.8)
