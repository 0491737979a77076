"""What someone should know before they use a registered model, as Markdown."""

import re
from collections.abc import Mapping

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.predictions import classes_of
from cry_experiments.reports.run import PART_TITLES
from cry_experiments.text import count, plain_markdown, some

_PROTOCOLS = {
    "subject": "No subject and no identical audio was on both sides of a split.",
    "given": "Some subjects are unknown, so one infant may be on both sides of the split.",
    "clip": "Clips were split without regard to subjects, so the scores may not hold on unseen infants.",
}
_TAKING_ANYTHING = "It gives any sound one of its classes, cry or not."
_FINDING_CRIES = "It answers `no cry` where it finds none, but may miss a cry or take another sound for one."
_OPENSMILE = "openSMILE's licence covers its features and models made with them, and allows non-commercial use only. "


def model_card(assessment: Assessment, tags: Mapping[str, str], params: Mapping[str, str], candidates: int) -> str:
    corpus, cv = plain_markdown(tags["cry.corpus_name"]), assessment.parts["cv"]
    synthetic = " **They are synthetic, so this model says nothing about real cries.**"
    scores = "\n".join(
        f"- {PART_TITLES[part]}: UAR {scored.uar}, chance {scored.chance:.3f}; "
        f"accuracy {scored.accuracy:.3f}, majority class {scored.majority_accuracy:.3f}."
        for part, scored in assessment.parts.items()
        if part in ("cv", "test")
    )
    features = plain_markdown(params["features"])
    features += ", of clips at one level" if params.get("level") == "normalise" else ""
    recalls = some((f"{name} {recall:.2f}" for name, recall in assessment.headline.per_class["recall"].items()), 20)
    shortcuts = "".join(f"\n- {plain_markdown(note)}" for note in assessment.shortcut_notes())
    return f"""\
{plain_markdown(assessment.sentence(tags["cry.model"], tags["cry.corpus_name"]))}

### Data
{count(len(cv.predictions), "clip")} from {count(cv.subjects, "known subject")} of {corpus} were scored \
(fingerprint {tags["cry.corpus"]}).{synthetic if tags["cry.synthetic"] == "true" else ""} \
Classes: {plain_markdown(some(classes_of(assessment.predictions), 20))}. Features: {features}.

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
{_FINDING_CRIES if params.get("segment") == "cries" else _TAKING_ANYTHING} \
Its probabilities assume that the classes are equally likely.

### Licence
{_OPENSMILE if re.search(r"compare1|egemaps|^table$", params["features"]) else ""}\
The terms of the corpus, and of any pretrained weights, apply.
"""
