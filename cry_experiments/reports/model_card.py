"""A model's card: what someone should know before they use the model, as Markdown."""

import json
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from cry_experiments.common.text import abbreviate, count_noun, escape_markdown
from cry_experiments.evaluation.assessment import UNIT_NOTE, Assessment
from cry_experiments.evaluation.predictions import SUBJECT_THRESHOLD
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.reports.description import PART_TITLES, score_columns, stress_table
from cry_experiments.reports.run_record import RunRecord

_HEADING = "### "
_USAGE = "How to call it"
_MAX_CLASSES_NAMED = 20
_PROTOCOLS = {
    "subject": "No subject and no identical audio was on both sides of a split.",
    "given": "Some subjects are unknown, so one infant may be on both sides of the split.",
    "clip": "Clips were split without regard to subjects, so the scores may not hold on unseen infants.",
}
_POSTING_AUDIO = """\
import base64, pathlib, requests

audio = base64.b64encode(pathlib.Path("cry.wav").read_bytes()).decode()
request = {"inputs": {"audio": [audio]}}"""
_POSTING_A_TABLE = """\
import json, pandas, requests

request = {"dataframe_split": json.loads(pandas.read_csv("table.csv").to_json(orient="split"))}"""


class ExternalEvaluation(NamedTuple):
    """A model's latest evaluation on another corpus, and how often that corpus has been looked at.

    Attributes:
        assessment: None if the run's predictions are lost.
        looks: How many evaluations in the tracking store were on that corpus, of any model.
        looks_by_model: How many of those were of this model.
    """

    run: RunRecord
    assessment: Assessment | None
    looks: int
    looks_by_model: int


def render_model_card(
    run: RunRecord,
    assessment: Assessment,
    candidates: int,
    uri: str | None = None,
    evaluations: Sequence[ExternalEvaluation] = (),
    store: Path | str | None = None,
) -> str:
    """Return the card of a cross-validated run's model.

    `assessment` is the run's among the other runs, and `candidates` the number of runs that its score is corrected for.
    The card's examples call the model by `uri`. Without one, the card has no examples.
    `store` is the SQLite file or the URI of the tracking store in which that URI holds.
    """
    sections = {
        "Data": _describe_data(run, assessment),
        "Protocol": _describe_protocol(run, assessment, candidates),
        "Scores": _list_scores(run, assessment),
    }
    if assessment.stress:
        sections["In another room"] = _describe_stress(assessment)
    if evaluations:
        sections["External evaluations"] = render_evaluations(evaluations)
    sections["Limits"] = _describe_limits(run, assessment, bool(evaluations))
    if uri:
        sections[_USAGE] = _describe_usage(uri, run.takes_audio, assessment.pools_clips)
        if store:
            sections[_USAGE] = f"{_describe_store(store)}\n\n{sections[_USAGE]}"
    sections["Licence"] = _describe_licence(run)

    blocks = [escape_markdown(assessment.sentence(run.tags.model, run.tags.corpus_name))]
    blocks += [f"{_HEADING}{title}\n{text}" for title, text in sections.items()]
    return "\n\n".join(blocks) + "\n"


def without_usage(stored_card: str) -> str:
    """Return a card from the registry without its examples of calling the model.

    It can't be rendered anew without them, because its user may have edited it, or an earlier release written it.
    """
    kept = []
    in_usage = False
    for line in stored_card.splitlines(keepends=True):
        if line.startswith(_HEADING):
            in_usage = line == f"{_HEADING}{_USAGE}\n"
        if not in_usage:
            kept.append(line)
    return "".join(kept)


def _describe_data(run: RunRecord, assessment: Assessment) -> str:
    cv = assessment.parts["cv"]
    sentences = [
        f"{count_noun(cv.clips, 'clip')} from {count_noun(cv.subjects, 'known subject')} of "
        f"{escape_markdown(run.tags.corpus_name)} were scored (fingerprint {run.tags.corpus})."
    ]
    if run.tags.synthetic:
        sentences.append("**They are synthetic, so this model says nothing about real cries.**")

    if assessment.task.classes:
        target = f"Classes: {abbreviate(assessment.task.classes, _MAX_CLASSES_NAMED)}"
    else:
        target = f"It predicts a number, {run.params['label']}"
    sentences.append(f"{escape_markdown(target)}.")

    features = [escape_markdown(run.params["features"])]
    if run.params.get("level") == "normalise":
        features.append("of clips at one level")
    if run.params.get("hear") == "cries":
        features.append("with the quiet around the cries cut short")
    if run.is_augmented:
        features.append("with altered copies to train on")
    sentences.append(f"Features: {', '.join(features)}.")
    return " ".join(sentences)


def _describe_protocol(run: RunRecord, assessment: Assessment, candidates: int) -> str:
    folds = assessment.parts["cv"].predictions["fold"].nunique()
    if assessment.doubt:
        split = f"Subjects may be on both sides, because {assessment.doubt}."
    else:
        split = _PROTOCOLS[assessment.split]
    if "group" in run.params:
        split += f" Whole values of {run.params['group']} were held out."
    return (
        f"Cross-validation over {count_noun(folds, 'fold')}, then one fit on all development clips. "
        f"{escape_markdown(split)} "
        f"The correction allows for the {count_noun(candidates, 'run')}, trials included, on these folds."
    )


def _list_scores(run: RunRecord, assessment: Assessment) -> str:
    items = []
    levels = {assessment.unit_suffix: assessment}
    if assessment.pools_clips:
        levels[" by clip"] = assessment.by_clip
    for suffix, level in levels.items():
        for part, scores in level.held_out.items():
            cells = [
                f"{name} {value:.3f}" if isinstance(value, float) else f"{name} {value}"
                for name, value in score_columns(scores).items()
            ]
            items.append(f"{PART_TITLES[part]}{suffix}: {'; '.join(cells)}")

    metric = assessment.score_title
    items.append(f"{PART_TITLES['cv']}, corrected for selection: {metric} {assessment.corrected}")
    for part in assessment.held_out:
        if matched := assessment.matched_in(part):
            items.append(f"{PART_TITLES[part]}, under matched recording conditions: {metric} {matched.score}")

    headline = assessment.headline
    title = PART_TITLES[assessment.headline_part] + assessment.unit_suffix
    if isinstance(headline, ClassificationScores):
        recalls = [f"{name} {recall:.2f}" for name, recall in headline.per_class["recall"].items()]
        items.append(f"{title}, recall: {abbreviate(recalls, _MAX_CLASSES_NAMED)}")
    if screening := assessment.screening.get(assessment.headline_part):
        items.append(f"{title}, for {screening.positive}: {screening.describe()}")
    if run.operating_point:
        items.append(f"It answers {run.params['positive']} from a threshold, which was set on unseen subjects")
    if run.operating_point and SUBJECT_THRESHOLD in run.metrics:
        items.append(
            f"The threshold is {run.metrics[SUBJECT_THRESHOLD]:.3f} for a subject, and "
            f"{run.metrics['threshold']:.3f} for a single clip"
        )

    lines = [f"- {escape_markdown(item)}." for item in items]
    lines.append(f"- Verdict: `{assessment.verdict}`.")
    if assessment.pools_clips:
        lines.append(f"- {UNIT_NOTE} `cry predict --by-subject` gives those answers.")
    lines += [f"- {escape_markdown(note)}" for note in assessment.shortcut_notes()]
    return "\n".join(lines)


def render_evaluations(evaluations: Sequence[ExternalEvaluation]) -> str:
    """Return the list of a model's evaluations on other corpora."""
    lines = []
    for run, assessment, looks, looks_by_model in evaluations:
        date = datetime.fromtimestamp(run.started / 1000, UTC).date()
        sentences = [f"{run.tags.corpus_name}, {date}, run {run.id[:8]}:"]
        if assessment is None:
            sentences.append("Its predictions are lost.")
        else:
            sentences.append(assessment.sentence("the model", run.corpus_title))
            screening = assessment.screening.get("test")
            if screening and not assessment.has_one_class:
                sentences.append(f"For {screening.positive}{assessment.unit_suffix}: {screening.describe()}.")
        if "map_labels" in run.params:
            sentences.append(f"Its labels were mapped: {run.params['map_labels']}.")
        sentences.append(f"The corpus has been looked at {count_noun(looks, 'time')}, {looks_by_model} by this model.")
        lines.append(f"- {escape_markdown(' '.join(sentences))}")
    advice = (
        "Each is the latest on its corpus. One that has been looked at often may have guided the choice of a model."
    )
    return "\n".join([*lines, "", advice])


def _describe_stress(assessment: Assessment) -> str:
    table = stress_table(assessment)
    rows = [table.columns, ["---"] * len(table.columns), *table.astype(str).to_numpy()]
    method = "the held-out clips were altered, and answered again. Intervals are 95%."
    return f"{PART_TITLES[assessment.headline_part]}: {method}\n\n" + "\n".join(
        f"| {' | '.join(row)} |" for row in rows
    )


def _describe_limits(run: RunRecord, assessment: Assessment, is_evaluated: bool) -> str:
    text = "A research tool, and no medical device. Other wards, microphones and ages were not tested"
    text += ", beyond the evaluations above: " if is_evaluated else ": "
    text += "use `cry evaluate`. "
    if run.tags.checks_for_cry or run.params.get("segment") == "cries":
        text += "It answers `no cry` where it finds none, but may miss a cry or take another sound for one. "
    else:
        text += "It gives any sound an answer, cry or not. "
    if assessment.task.classes:
        text += "Its probabilities assume that the classes are equally likely; `how_often_right` doesn't."
    return text


def _describe_licence(run: RunRecord) -> str:
    terms = "The terms of the corpus, and of any pretrained weights, apply."
    features = run.params["features"]
    may_use_opensmile = "compare1" in features or "egemaps" in features or not run.takes_audio
    if not may_use_opensmile:
        return terms
    opensmile = "openSMILE's licence covers its features and models made with them, and allows non-commercial use only."
    return f"{opensmile} {terms}"


def _describe_store(store: Path | str) -> str:
    """Say where the calls work. A model's URI means nothing without its store."""
    uri = f"sqlite:///{store.as_posix()}" if isinstance(store, Path) else store
    variable = f"set MLFLOW_TRACKING_URI to {escape_markdown(uri)} first."
    if isinstance(store, Path) and store.name == "mlflow.db":
        return (
            "These calls work in the folder of this mlflow.db. When the card was written, that was "
            f"{escape_markdown(str(store.parent))}. In any other folder, {variable}"
        )
    return f"For these calls, {variable}"


def _describe_usage(uri: str, takes_audio: bool, by_subject: bool) -> str:
    file = "cry.wav" if takes_audio else "table.csv"
    quoted_uri = shlex.quote(uri)
    commands = f"cry predict {quoted_uri} {file}"
    if by_subject:
        table = "manifest.csv" if takes_audio else file
        commands += f"\ncry predict {quoted_uri} {table} --by-subject    # the answers that the scores are of"
    if takes_audio:
        commands += f"\ncry app {quoted_uri}    # a page to drop recordings into"
    return f"""\
From the command line:

```sh
{commands}
```

From Python:

```python
import cry_experiments as cry

print(cry.predict({json.dumps(uri, ensure_ascii=False)}, "{file}").table)
```

Over REST, start a server and then post to it:

```sh
mlflow models serve -m {quoted_uri} --env-manager local --port 5001
```

```python
{_POSTING_AUDIO if takes_audio else _POSTING_A_TABLE}
print(requests.post("http://127.0.0.1:5001/invocations", json=request).json())
```"""
