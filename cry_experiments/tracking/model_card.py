"""What someone should know before they use a registered model, as Markdown."""

import re

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.predictions import classes_of
from cry_experiments.reports.run import PART_TITLES
from cry_experiments.text import count, some
from cry_experiments.tracking.history import PastRun
from cry_experiments.tracking.runs import plain_markdown

_PROTOCOLS = {
    "subject": "No subject and no identical audio was on both sides of a split.",
    "given": "Some subjects are unknown, so one infant may be on both sides of the split.",
    "clip": "Clips were split without regard to subjects, so the scores may not hold on unseen infants.",
}
_TAKING_ANYTHING = "It gives any sound one of its classes, cry or not."
_FINDING_CRIES = "It answers `no cry` where it finds none, but may miss a cry or take another sound for one."
_OPENSMILE = "openSMILE's licence covers its features and models made with them, and allows non-commercial use only. "


def model_card(run: PastRun, assessment: Assessment, candidates: int) -> str:
    corpus, cv = plain_markdown(run.corpus_name), assessment.parts["cv"]
    synthetic = " **They are synthetic, so this model says nothing about real cries.**"
    scores = "\n".join(
        f"- {PART_TITLES[part]}: UAR {scored.uar}, chance {scored.chance:.3f}; "
        f"accuracy {scored.accuracy:.3f}, majority class {scored.majority_accuracy:.3f}."
        for part, scored in assessment.parts.items()
        if part in ("cv", "test")
    )
    level = ", of clips at one level" if run.takes_audio and run.params.get("level") == "normalise" else ""
    recalls = some((f"{name} {recall:.2f}" for name, recall in assessment.headline.per_class["recall"].items()), 20)
    shortcuts = "".join(f"\n- {plain_markdown(note)}" for note in assessment.shortcut_notes())
    return f"""\
{plain_markdown(assessment.sentence(run.tags["cry.model"], run.corpus_name))}

### Data
{count(len(cv.predictions), "clip")} from {count(cv.subjects, "known subject")} of {corpus} were scored \
(fingerprint {run.tags["cry.corpus"]}).{synthetic if run.tags["cry.synthetic"] == "true" else ""} \
Classes: {plain_markdown(some(classes_of(run.predictions), 20))}. Features: {run.params["features"]}{level}.

### Protocol
Cross-validation over {count(cv.predictions["fold"].nunique(), "fold")}, then one fit on all development clips. \
{_PROTOCOLS[assessment.split]} \
The correction allows for the {count(candidates, "run")}, trials included, on these folds.

### Scores
{scores}
- Corrected for selection: UAR {assessment.corrected}.
- Recall: {plain_markdown(recalls)}.
- Verdict: `{assessment.verdict}`.{shortcuts}

### Limits
A research tool, and no medical device. Other wards, microphones and ages were not tested: use `cry evaluate`. \
{_FINDING_CRIES if run.params.get("segment") == "cries" else _TAKING_ANYTHING} \
Its probabilities assume that the classes are equally likely.

### Licence
{_OPENSMILE if re.search(r"compare1|egemaps|^table$", run.params["features"]) else ""}\
The terms of the corpus, and of any pretrained weights, apply.
"""
