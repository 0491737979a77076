"""What someone should know before they use a registered model, as Markdown."""

import json
import re
import shlex

from cry_experiments.common.text import abbreviate, count_noun, escape_markdown
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.reports.description import PART_TITLES, score_columns, stress_table
from cry_experiments.reports.run_record import RunRecord

_PROTOCOLS = {
    "subject": "No subject and no identical audio was on both sides of a split.",
    "given": "Some subjects are unknown, so one infant may be on both sides of the split.",
    "clip": "Clips were split without regard to subjects, so the scores may not hold on unseen infants.",
}
_TAKING_ANYTHING = "It gives any sound an answer, cry or not."
_FINDING_CRIES = "It answers `no cry` where it finds none, but may miss a cry or take another sound for one."
_EQUAL_CLASSES = "Its probabilities assume that the classes are equally likely; `how_often_right` doesn't."
_OPENSMILE = "openSMILE's licence covers its features and models made with them, and allows non-commercial use only. "
_POSTING_AUDIO = """\
import base64, pathlib, requests

audio = base64.b64encode(pathlib.Path("cry.wav").read_bytes()).decode()
request = {"inputs": {"audio": [audio]}}"""
_POSTING_A_TABLE = """\
import json, pandas, requests

request = {"dataframe_split": json.loads(pandas.read_csv("table.csv").to_json(orient="split"))}"""


def render_model_card(run: RunRecord, assessment: Assessment, candidates: int, uri: str | None = None) -> str:
    """The card's examples call the model by `uri`, or else by the URI under which its run logged it."""
    task, tags, params = assessment.task, run.tags, run.params
    corpus, cv = escape_markdown(tags.corpus_name), assessment.parts["cv"]
    synthetic = " **They are synthetic, so this model says nothing about real cries.**"
    headline_part = PART_TITLES[assessment.headline_part]
    scores = [
        f"{PART_TITLES[part]}: "
        + "; ".join(
            f"{name} {value:.3f}" if isinstance(value, float) else f"{name} {value}"
            for name, value in score_columns(own).items()
        )
        for part, own in assessment.held_out.items()
    ]
    scores.append(f"{PART_TITLES['cv']}, corrected for selection: {task.metric_title} {assessment.corrected}")
    for part, check in assessment.checks.items():
        if check.matched:
            matched = f"{task.metric_title} {check.matched.score}"
            scores.append(f"{PART_TITLES[part]}, under matched recording conditions: {matched}")
    if isinstance(headline := assessment.headline, ClassificationScores):
        scores.append(
            f"{headline_part}, recall: "
            + abbreviate((f"{name} {own:.2f}" for name, own in headline.per_class["recall"].items()), 20)
        )
    if screening := assessment.screening.get(assessment.headline_part):
        scores.append(
            f"{headline_part}, for {screening.positive}: "
            f"sensitivity {screening.sensitivity}, specificity {screening.specificity}"
        )
    if run.operating_point:
        scores.append(f"It answers {params['positive']} from a threshold, which was set on unseen subjects")
    protocol = (
        f"Subjects may be on both sides, because {assessment.doubt}."
        if assessment.doubt
        else _PROTOCOLS[assessment.split]
    )
    protocol += f" Whole values of {params['group']} were held out." if "group" in params else ""
    lines = "\n".join(f"- {escape_markdown(line)}." for line in scores)
    label = f"Classes: {abbreviate(task.classes, 20)}" if task.classes else f"It predicts a number, {params['label']}"
    features = escape_markdown(params["features"]) + ", of clips at one level" * (params.get("level") == "normalise")
    if params.get("hear") == "cries":
        features += ", with the quiet around the cries cut short"
    features += ", with altered copies to train on" * run.is_augmented
    checks = tags.checks_for_cry or params.get("segment") == "cries"
    shortcuts = "".join(f"\n- {escape_markdown(note)}" for note in assessment.shortcut_notes())
    return f"""\
{escape_markdown(assessment.sentence(tags.model, tags.corpus_name))}

### Data
{count_noun(len(cv.predictions), "clip")} from {count_noun(cv.subjects, "known subject")} of {corpus} were scored \
(fingerprint {tags.corpus}).{synthetic if tags.synthetic else ""} \
{escape_markdown(label)}. Features: {features}.

### Protocol
Cross-validation over {count_noun(cv.predictions["fold"].nunique(), "fold")}, then one fit on all development clips. \
{escape_markdown(protocol)} \
The correction allows for the {count_noun(candidates, "run")}, trials included, on these folds.

### Scores
{lines}
- Verdict: `{assessment.verdict}`.{shortcuts}{_stress(assessment)}

### Limits
A research tool, and no medical device. Other wards, microphones and ages were not tested: use `cry evaluate`. \
{_FINDING_CRIES if checks else _TAKING_ANYTHING} \
{_EQUAL_CLASSES if task.classes else ""}

### How to call it
{_usage(uri or f"models:/{tags.model_id}", run.takes_audio)}

### Licence
{_OPENSMILE if re.search(r"compare1|egemaps|^table$", params["features"]) else ""}\
The terms of the corpus, and of any pretrained weights, apply.
"""


def _stress(assessment: Assessment) -> str:
    if (table := stress_table(assessment)).empty:
        return ""
    rows = [table.columns, ["---"] * table.shape[1], *table.astype(str).to_numpy()]
    lines = "".join(f"\n| {' | '.join(row)} |" for row in rows)
    method = f"{PART_TITLES[assessment.headline_part]}: the held-out clips were altered, and answered again."
    return f"\n\n### In another room\n{method} Intervals are 95%.\n{lines}"


def _usage(uri: str, takes_audio: bool) -> str:
    file, in_shell = "cry.wav" if takes_audio else "table.csv", shlex.quote(uri)
    page = f"\ncry app {in_shell}    # a page to drop recordings into" * takes_audio
    return f"""\
From the command line:

```sh
cry predict {in_shell} {file}{page}
```

From Python:

```python
import cry_experiments as cry

print(cry.predict({json.dumps(uri, ensure_ascii=False)}, "{file}").table)
```

Over REST, start a server and then post to it:

```sh
mlflow models serve -m {in_shell} --env-manager local --port 5001
```

```python
{_POSTING_AUDIO if takes_audio else _POSTING_A_TABLE}
print(requests.post("http://127.0.0.1:5001/invocations", json=request).json())
```"""
