"""`cry evaluate`: scores a stored model on another corpus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd
import yaml

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.text import abbreviate, casefold, count_noun
from cry_experiments.config import Config, split_names
from cry_experiments.data.corpus import Corpus, load_corpus
from cry_experiments.data.extraction import NO_CRY_FOUND
from cry_experiments.data.labels import UNIT, Unit, classes_or_all, find_unit
from cry_experiments.data.manifest import Manifest, Skipped, format_reason_counts, leave_out
from cry_experiments.data.table_features import are_coarse
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.calibration import apply_temperature
from cry_experiments.evaluation.feature_names import readable_name
from cry_experiments.evaluation.predictions import NO_CRY_SHARE, TRAINING_SHARE_PREFIX, make_predictions_table
from cry_experiments.evaluation.scores import Verdict
from cry_experiments.evaluation.subjects import is_by_subject
from cry_experiments.evaluation.task import Classification, Task
from cry_experiments.options import DEFAULT_FOLDS
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.reports.run import Report
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import Summary
from cry_experiments.splitting import stratified_group_kfold
from cry_experiments.splitting.folds import TEST, Folds
from cry_experiments.tracking.history import find_run
from cry_experiments.tracking.registry import update_evaluated_cards
from cry_experiments.tracking.results import judge_new_run, log_report
from cry_experiments.tracking.runs import REPORT_FILE, new_run
from cry_experiments.training.checks import add_shortcuts, find_subject_doubt
from cry_experiments.training.conditions import MatchedTest, StressTest, add_matched_answers
from cry_experiments.workflows.resources import load_detector, make_workers
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.run_ids import resolve_model
from cry_experiments.workflows.stored_models import find_training_run_id, open_pipeline
from feature_store.errors import InputError, unknown_name_error
from feature_store.store import FeatureStore

_MIN_NOTABLE_SHIFT = 1.5
"""In standard deviations of the training data."""
_MAX_SHIFTS_NAMED = 5
_MAP_LABELS_ADVICE = "If the corpus has other names for the model's classes, add --map-labels theirs=ours."


@dataclass(frozen=True)
class Evaluation(Result):
    """A stored model's scores and verdict on another corpus."""

    run_id: str
    verdict: Verdict
    metrics: dict[str, float]
    report: Report = field(repr=False)
    report_path: str = field(repr=False)

    def summary(self) -> Summary:
        yield from self.report.summary()
        yield f"Run {self.run_id}. Its report is {self.report_path}"


def evaluate(
    model_uri: str, config: Config, one_recording_each: bool, any_sound: bool, map_labels: str | Sequence[str] | None
) -> Evaluation:
    """Score a stored model on the clips that it has not been trained on, and log that as a run."""
    distinct_subjects = bool(config.distinct_subjects)
    model_uri = resolve_model(model_uri)
    pipeline = open_pipeline(model_uri).with_detector(load_detector(config))
    pipeline = pipeline.with_positive_class(config.positive, config.prevalence)
    config = config.model_copy(update={"task": pipeline.predictor.task.name})
    new_labels = _parse_label_map(map_labels, pipeline.predictor.task)
    store = open_feature_store(make_workers(config))
    stress = StressTest.of(config, pipeline.spec, pd.Series(pipeline.provenance.peaks, dtype=object), store)

    spec = pipeline.spec.with_segmentation(config)
    corpus = load_corpus(config, spec, store, partial(_map_labels, new_labels=new_labels))
    corpus = replace(corpus, clips=_map_labels(corpus.clips, new_labels))
    clips, left_out = _select_unseen_clips(corpus, pipeline, store, distinct_subjects, any_sound)
    skipped = corpus.skipped + left_out
    clips = clips.assign(**{UNIT: _choose_unit(clips, pipeline.predictor)})

    predictions = _predict_clips(pipeline, corpus, clips, config, store, stress, any_sound)
    unanswered = sum(reason == NO_CRY_FOUND for _, reason in skipped)
    predictions[NO_CRY_SHARE] = unanswered / (unanswered + len(clips))

    subjects_are_unseen = corpus.has_subjects and (pipeline.provenance.names_every_subject or distinct_subjects)
    # The doubt names another option, as here --distinct-subjects would also let the model's own infants be scored.
    stated = config.model_copy(update={"distinct_subjects": distinct_subjects or one_recording_each})
    doubt = find_subject_doubt(corpus, stated, "--one-recording-each")
    unjudged = Assessment(predictions, "subject" if subjects_are_unseen else "given", None, doubt, config.prevalence)

    params = {"model_uri": model_uri, "distinct_subjects": distinct_subjects, "any_sound": any_sound}
    if new_labels:
        params["map_labels"] = ",".join(f"{theirs}={ours}" for theirs, ours in new_labels.items())
    params |= _corpus_options(corpus, config)
    name = pipeline.predictor.model.short_name
    run_name = f"evaluate {name} on {corpus.source.name}"
    tags = RunTags(model=name, evaluated=find_training_run_id(model_uri))
    with new_run(run_name, "evaluate", config.experiment, tags).ending() as run:
        run.log_params(params)
        run.log_corpus(corpus, "evaluation", skipped)
        assessment = judge_new_run(run, unjudged)
        notes = corpus.all_notes(skipped) + assessment.notes() + _describe_shift(pipeline, corpus, clips)
        if pipeline.predictor.task.match_labels(corpus.clips["label"]).isna().any():
            notes.append(_MAP_LABELS_ADVICE)
        if assessment.has_one_class and not assessment.screening:
            notes.append("With --positive, the recall is given as a sensitivity or a specificity.")
        report = Report(f"the stored {name}", corpus.source.title, assessment, notes, yaml.safe_dump(params))
        log_report(run, report, unjudged)
    update_evaluated_cards(find_run(run.id))
    return Evaluation(run.id, assessment.verdict, assessment.metrics(), report, run.locate_artifact(REPORT_FILE))


def _parse_label_map(pairs: str | Sequence[str] | None, task: Task) -> dict[str, str]:
    """Return the model's class for each label that `--map-labels` names."""
    if isinstance(pairs, Mapping):
        pairs = [f"{theirs}={ours}" for theirs, ours in pairs.items()]
    if pairs and not task.classes:
        raise InputError("--map-labels is for classes, and this model predicts a number. Leave it out.")

    new_labels: dict[str, str] = {}
    for pair in split_names(pairs):
        theirs, _, ours = (side.strip() for side in pair.rpartition("="))
        if not (theirs and ours):
            raise InputError(f"--map-labels has '{pair}'. Write the corpus's label, = and the model's class.")
        if casefold(theirs) in map(casefold, new_labels):
            raise InputError(f"--map-labels has '{theirs}' twice. Give each label one class.")
        new_labels[theirs] = task.match_labels(pd.Series([ours]))[0]
        if pd.isna(new_labels[theirs]):
            raise unknown_name_error("class of the model, after = in --map-labels,", ours, task.classes)
    return new_labels


def _map_labels(clips: pd.DataFrame, new_labels: Mapping[str, str]) -> pd.DataFrame:
    """Return the clips with the labels that are named replaced. Each of those must be in the corpus."""
    if not new_labels:
        return clips
    keys = clips["label"].map(casefold)
    for theirs in new_labels:
        if casefold(theirs) not in set(keys):
            raise unknown_name_error("label of the corpus, before = in --map-labels,", theirs, set(clips["label"]))
    mapped = keys.map({casefold(theirs): ours for theirs, ours in new_labels.items()})
    return clips.assign(label=mapped.fillna(clips["label"]))


def _choose_unit(clips: pd.DataFrame, predictor: Predictor) -> Unit:
    """Return what the label belongs to. In a cohort of one class every subject has one label, so the model decides."""
    if clips["label"].nunique() == 1 and not predictor.subject_task:
        return "clip"
    return find_unit(clips)


def _select_unseen_clips(
    corpus: Corpus, pipeline: Pipeline, store: FeatureStore, distinct_subjects: bool, any_sound: bool
) -> tuple[pd.DataFrame, list[Skipped]]:
    """Return the clips that the model can fairly be scored on, with its spelling of their classes, and the rest."""
    checked = corpus.clips[:0] if any_sound else corpus.clips
    no_cry = pipeline.without_a_cry(checked, corpus.spec, store).reindex(corpus.clips.index, fill_value=False)

    clips = corpus.clips.assign(label=pipeline.predictor.task.match_labels(corpus.clips["label"]))
    seen_audio = pipeline.provenance.has_seen_recording(clips, corpus.peaks)
    if corpus.kind == "table" and corpus.has_subjects and pipeline.provenance.names_every_subject:
        seen_audio &= ~are_coarse(corpus.features[clips.index])
    seen_subject = pipeline.provenance.has_seen_subject(clips) & (not distinct_subjects)
    seen_groups = clips["group"][seen_audio | seen_subject]
    reasons = {
        "seen in training: the model was trained on this audio, or a near-copy": seen_audio,
        "seen in training: the model was trained on its subject": clips["group"].isin(seen_groups),
        f"unknown class: the model knows {abbreviate(pipeline.predictor.task.classes, 8)}": clips["label"].isna(),
        NO_CRY_FOUND: no_cry,
    }
    kept, skipped = leave_out(clips, reasons)

    is_regression = not pipeline.predictor.task.classes
    if kept.empty or (is_regression and kept["label"].nunique() == 1):
        left = "No clips are" if kept.empty else "Only one number is"
        message = f"{left} left to score.{format_reason_counts(skipped)}"
        if clips["label"].isna().any():
            message += f"\n{_MAP_LABELS_ADVICE}"
        if (seen_subject & ~seen_audio).any():
            message += "\nIf equal subject ids are different infants, add --distinct-subjects."
        if no_cry.any():
            message += "\nTo score clips in which no cry is found, add --any-sound."
        raise InputError(message)
    return kept, skipped


def _predict_clips(
    pipeline: Pipeline,
    corpus: Corpus,
    clips: pd.DataFrame,
    config: Config,
    store: FeatureStore,
    stress: StressTest | None,
    any_sound: bool,
) -> pd.DataFrame:
    """Return the model's predictions, beside those of the shortcuts and of any stress test and matched test."""
    predictor = pipeline.predictor
    folds = _make_shortcut_folds(clips)
    has_contrast = folds.numbers and clips["label"].nunique() > 1
    clips = add_shortcuts(folds, corpus, config).clips if has_contrast else folds.clips
    clips = clips.assign(fold=TEST)
    answers = predictor.answers(corpus.features, clips.index.to_numpy()).set_axis(clips["clip"])

    # A model of cries cuts a long recording into episodes, as in `cry predict`. Neither test applies to those.
    long_clips = clips[:0]
    if pipeline.cries and not corpus.is_segmented:
        long_clips = clips[clips["seconds"] > pipeline.cries.long_seconds]
    if len(long_clips):
        pooled = pipeline.predict(Manifest(long_clips[["clip", "path"]]), store, config.segmentation, any_sound).table
        answers.update(pooled.set_index("file"))
    predictions = make_predictions_table(clips, "test", answers, predictor.task.columns)
    predictions = predictions.assign(**predictor.task.recorded, **_training_shares(predictor.task))
    if is_by_subject(clips) and predictor.subject_task and predictor.task.classes:
        # As in a training run's table, a subject's mean is of the probabilities before calibration.
        predictions = apply_temperature(predictions, 1 / predictor.temperature).assign(**predictor.recorded)

    if stress:
        cries = None if any_sound else pipeline.cries
        predictions = stress.add_answers(predictions, clips.drop(long_clips.index), {TEST: predictor}, cries)
    if Assessment(predictions, "subject").predictive_conditions and len(long_clips) < len(clips):
        test = MatchedTest.of(replace(folds, clips=folds.clips.drop(long_clips.index)), corpus.spec, store)
        predictions = add_matched_answers(predictions, test.predict_with(predictor))
    return predictions


def _training_shares(task: Task) -> dict[str, float]:
    """Return the columns by which a report turns probabilities into risks without looking at the new labels."""
    if not (isinstance(task, Classification) and task.reliability):
        return {}
    shares = task.reliability.class_sizes / task.reliability.class_sizes.sum()
    return {TRAINING_SHARE_PREFIX + name: share for name, share in zip(task.classes, shares, strict=True)}


def _make_shortcut_folds(clips: pd.DataFrame) -> Folds:
    """Split the clips to cross-validate the shortcuts on, because the model's training clips are not at hand."""
    n_folds = min(DEFAULT_FOLDS, clips["group"].nunique())
    fold_of_clip = stratified_group_kfold(classes_or_all(clips["label"]), clips["group"], n_folds) + 1
    numbers = sorted(set(fold_of_clip)) if n_folds > 1 else []
    return Folds("subject", clips.assign(fold=fold_of_clip, scored=True), numbers, [], [])


def _corpus_options(corpus: Corpus, config: Config) -> dict[str, Any]:
    """Return the resolved options, without those that only training uses."""
    resolved = config.model_copy(update={"data": corpus.source.data, **corpus.spec.segmentation.model_dump()})
    return {
        name: value for name, value in resolved.options().items() if name not in ("model", "split", "folds", "seed")
    }


def _describe_shift(pipeline: Pipeline, corpus: Corpus, clips: pd.DataFrame) -> list[str]:
    """Return notes on how many clips are unlike the training data, and on what has shifted most."""
    if pipeline.novelty is None:
        return []
    features, names = pipeline.novelty_features(corpus.features[clips.index])
    unlike = pipeline.novelty.is_unlike(features)
    notes = [f"Unlike the training data: {unlike.sum():,} of {count_noun(len(clips), 'clip')} ({unlike.mean():.0%})."]

    shifts = pipeline.novelty.feature_shifts(features, names)
    notable = shifts[shifts.abs() > _MIN_NOTABLE_SHIFT].head(_MAX_SHIFTS_NAMED)
    if len(notable):
        listed = "; ".join(f"{readable_name(name)} ({shift:+.1f})" for name, shift in notable.items())
        notes.append(f"These features have shifted most, in standard deviations of the training data: {listed}.")

    for name, medians in pipeline.novelty.shifted_circumstances(corpus, clips).iterrows():
        notes.append(
            f"The median {name} is {medians['here']:,.1f} here, and was {medians['training']:,.1f} in training."
        )
    return notes
