"""`cry evaluate`: scores a stored model on another corpus."""

from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import yaml

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.config import Config
from cry_experiments.data.corpus import Corpus, load_corpus
from cry_experiments.data.extraction import NO_CRY_FOUND
from cry_experiments.data.labels import classes_or_all
from cry_experiments.data.manifest import Manifest, Skipped, format_reason_counts, leave_out
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.feature_names import readable_name
from cry_experiments.evaluation.predictions import NO_CRY_SHARE, make_predictions_table
from cry_experiments.evaluation.scores import Verdict
from cry_experiments.options import DEFAULT_FOLDS
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.reports.run import Report
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import Summary
from cry_experiments.splitting import stratified_group_kfold
from cry_experiments.splitting.folds import TEST, Folds
from cry_experiments.tracking.results import judge_new_run, log_report
from cry_experiments.tracking.runs import new_run
from cry_experiments.training.checks import add_shortcuts, find_subject_doubt
from cry_experiments.training.conditions import MatchedTest, StressTest, add_matched_answers
from cry_experiments.workflows.resources import load_detector, make_workers
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.stored_models import open_pipeline
from feature_store.errors import InputError
from feature_store.store import FeatureStore

_MIN_NOTABLE_SHIFT = 1.5
"""In standard deviations of the training data."""
_MAX_SHIFTS_NAMED = 5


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


def evaluate(model_uri: str, config: Config, one_recording_each: bool, any_sound: bool) -> Evaluation:
    """Score a stored model on the clips that it has not been trained on, and log that as a run."""
    distinct_subjects = bool(config.distinct_subjects)
    pipeline = open_pipeline(model_uri).with_detector(load_detector(config))
    pipeline = pipeline.with_positive_class(config.positive, config.prevalence)
    config = config.model_copy(update={"task": pipeline.predictor.task.name})
    store = open_feature_store(make_workers(config))
    stress = StressTest.of(config, pipeline.spec, pd.Series(pipeline.provenance.peaks, dtype=object), store)

    corpus = load_corpus(config, pipeline.spec.with_segmentation(config), store)
    clips, left_out = _select_unseen_clips(corpus, pipeline, store, distinct_subjects, any_sound)
    skipped = corpus.skipped + left_out

    predictions = _predict_clips(pipeline, corpus, clips, config, store, stress, any_sound)
    unanswered = sum(reason == NO_CRY_FOUND for _, reason in skipped)
    predictions[NO_CRY_SHARE] = unanswered / (unanswered + len(clips))

    subjects_are_unseen = corpus.has_subjects and (pipeline.provenance.names_every_subject or distinct_subjects)
    # The doubt names another option, as here --distinct-subjects would also let the model's own infants be scored.
    stated = config.model_copy(update={"distinct_subjects": distinct_subjects or one_recording_each})
    doubt = find_subject_doubt(corpus, stated, "--one-recording-each")
    unjudged = Assessment(predictions, "subject" if subjects_are_unseen else "given", None, doubt, config.prevalence)

    params = {"model_uri": model_uri, "distinct_subjects": distinct_subjects, "any_sound": any_sound}
    params |= _corpus_options(corpus, config)
    name = pipeline.predictor.model.short_name
    run_name = f"evaluate {name} on {corpus.source.name}"
    with new_run(run_name, "evaluate", config.experiment, RunTags(model=name)).ending() as run:
        run.log_params(params)
        run.log_corpus(corpus, "evaluation", skipped)
        assessment = judge_new_run(run, unjudged)
        notes = corpus.all_notes(skipped) + assessment.notes() + _describe_shift(pipeline, corpus, clips)
        report = Report(f"the stored {name}", corpus.source.title, assessment, notes, yaml.safe_dump(params))
        log_report(run, report, unjudged)
    return Evaluation(run.id, assessment.verdict, assessment.metrics(), report, run.locate_artifact("report.html"))


def _select_unseen_clips(
    corpus: Corpus, pipeline: Pipeline, store: FeatureStore, distinct_subjects: bool, any_sound: bool
) -> tuple[pd.DataFrame, list[Skipped]]:
    """Return the clips that the model can fairly be scored on, with its spelling of their classes, and the rest."""
    checked = corpus.clips[:0] if any_sound else corpus.clips
    no_cry = pipeline.without_a_cry(checked, corpus.spec, store).reindex(corpus.clips.index, fill_value=False)

    clips = corpus.clips.assign(label=pipeline.predictor.task.match_labels(corpus.clips["label"]))
    seen_audio = pipeline.provenance.has_seen_recording(clips, corpus.peaks)
    seen_subject = pipeline.provenance.has_seen_subject(clips) & (not distinct_subjects)
    seen_groups = clips["group"][seen_audio | seen_subject]
    reasons = {
        "seen in training: the model was trained on this audio, or a near-copy": seen_audio,
        "seen in training: the model was trained on its subject": clips["group"].isin(seen_groups),
        f"unknown class: the model knows {abbreviate(pipeline.predictor.task.classes, 8)}": clips["label"].isna(),
        NO_CRY_FOUND: no_cry,
    }
    kept, skipped = leave_out(clips, reasons)

    if kept["label"].nunique() < 2:
        message = f"Fewer than two different labels are left to score.{format_reason_counts(skipped)}"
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
    clips = add_shortcuts(folds, corpus, config).clips if folds.numbers else folds.clips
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
    predictions = predictions.assign(**predictor.task.recorded)

    if stress:
        cries = None if any_sound else pipeline.cries
        predictions = stress.add_answers(predictions, clips.drop(long_clips.index), {TEST: predictor}, cries)
    if Assessment(predictions, "subject").predictive_conditions and len(long_clips) < len(clips):
        test = MatchedTest.of(replace(folds, clips=folds.clips.drop(long_clips.index)), corpus.spec, store)
        predictions = add_matched_answers(predictions, test.predict_with(predictor))
    return predictions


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
