"""`cry evaluate`: scores a stored model on another corpus."""

from dataclasses import dataclass, field, replace

import pandas as pd
import yaml

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.config import DEFAULT_FOLDS, Config
from cry_experiments.data.corpus import Corpus
from cry_experiments.data.labels import classes_or_all
from cry_experiments.data.loading import load_corpus
from cry_experiments.data.manifest import Manifest, Skipped, format_reason_counts, leave_out
from cry_experiments.data.segmentation import NO_CRY_FOUND
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.feature_names import readable_name
from cry_experiments.evaluation.predictions import NO_CRY_SHARE, make_predictions_table
from cry_experiments.evaluation.verdict import Verdict
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.reports.run import Report
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import Summary
from cry_experiments.splitting.folds import TEST, Folds
from cry_experiments.splitting.group_kfold import stratified_group_kfold
from cry_experiments.tracking.results import judge_new_run, log_report, log_skipped
from cry_experiments.tracking.runs import new_run
from cry_experiments.training.checks import add_shortcuts, find_subject_doubt
from cry_experiments.training.matching import MatchedTest, add_matched_answers
from cry_experiments.training.stress import StressTest
from cry_experiments.workflows.resources import load_detector, make_workers
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.stored_models import open_pipeline
from feature_store.errors import InputError

_NOTABLE_SHIFT = 1.5
"""In standard deviations of the training data."""


@dataclass(frozen=True)
class Evaluation(Result):
    run_id: str
    verdict: Verdict
    metrics: dict[str, float]
    report: Report = field(repr=False)
    report_path: str = field(repr=False)

    def summary(self) -> Summary:
        yield from self.report.summary()
        yield f"Run {self.run_id}. Its report is {self.report_path}"


def evaluate(model_uri: str, config: Config, one_recording_each: bool, any_sound: bool) -> Evaluation:
    distinct_subjects = bool(config.distinct_subjects)
    pipeline = open_pipeline(model_uri).with_detector(load_detector(config))
    pipeline = pipeline.with_positive_class(config.positive, config.prevalence)
    config = config.model_copy(update={"task": pipeline.predictor.task.name})
    predictor, name = pipeline.predictor, pipeline.predictor.model.short_name
    store = open_feature_store(make_workers(config))
    stress = StressTest.of(config, pipeline.spec, pd.Series(pipeline.provenance.peaks, dtype=object), store)
    corpus = load_corpus(config, pipeline.spec.with_segmentation(config), store)
    checked = corpus.clips[:0] if any_sound else corpus.clips
    cryless = pipeline.without_a_cry(checked, corpus.spec, store).reindex(corpus.clips.index, fill_value=False)
    clips, left_out = _unseen(corpus, pipeline, distinct_subjects, cryless)
    folds = _folds_for_shortcuts(clips)
    clips = (add_shortcuts(folds, corpus, config) if folds.numbers else folds).clips.assign(fold=TEST)

    answers = predictor.answers(corpus.features, clips.index.to_numpy()).set_axis(clips["clip"])
    long = (
        clips[clips["seconds"] > pipeline.cries.long_seconds]
        if pipeline.cries and not corpus.is_segmented
        else clips[:0]
    )
    if len(long):
        in_episodes = pipeline.predict(Manifest(long[["clip", "path"]]), store, config.segmentation, any_sound).table
        answers.update(in_episodes.set_index("file"))
    verifiable = corpus.has_subjects and (pipeline.provenance.names_every_subject or distinct_subjects)
    predictions = make_predictions_table(clips, "test", answers, predictor.task.columns).assign(
        **predictor.task.recorded
    )
    if stress:
        predictions = stress.add_answers(
            predictions, clips.drop(long.index), {TEST: predictor}, None if any_sound else pipeline.cries
        )
    if Assessment(predictions, "subject").predictive_conditions and len(long) < len(clips):
        test = MatchedTest.of(replace(folds, clips=folds.clips.drop(long.index)), corpus.spec, store)
        predictions = add_matched_answers(predictions, test.predict_with(predictor))
    doubt = find_subject_doubt(
        corpus, config.model_copy(update={"distinct_subjects": distinct_subjects or one_recording_each})
    )
    # Here --distinct-subjects says more: it would also let the model's own infants be scored.
    doubt = doubt and doubt.replace("--distinct-subjects", "--one-recording-each")
    unanswered = sum(reason == NO_CRY_FOUND for _, reason in corpus.skipped + left_out)
    predictions[NO_CRY_SHARE] = unanswered / (unanswered + len(clips))
    alone = Assessment(predictions, "subject" if verifiable else "given", None, doubt, config.prevalence)
    skipped = corpus.skipped + left_out
    described = config.model_copy(
        update={"data": corpus.source.data, **corpus.spec.segmentation.model_dump()}
    ).options()
    asked = {"model_uri": model_uri, "distinct_subjects": distinct_subjects, "any_sound": any_sound}
    asked |= {key: value for key, value in described.items() if key not in ("model", "split", "folds", "seed")}

    with new_run(
        f"evaluate {name} on {corpus.source.name}", "evaluate", config.experiment, RunTags(model=name)
    ).ending() as run:
        run.log_params(asked)
        run.log_corpus(corpus, "evaluation")
        log_skipped(run, skipped)
        assessment = judge_new_run(run, alone)
        notes = corpus.all_notes(skipped) + assessment.notes() + _shift_notes(pipeline, corpus, clips)
        report = Report(f"the stored {name}", corpus.source.title, assessment, notes, yaml.safe_dump(asked))
        log_report(run, report, alone)
    return Evaluation(run.id, assessment.verdict, assessment.metrics(), report, run.locate_artifact("report.html"))


def _folds_for_shortcuts(clips: pd.DataFrame) -> Folds:
    """The model's own training clips are not at hand, so the shortcuts are cross-validated on these."""
    folds = min(DEFAULT_FOLDS, clips["group"].nunique())
    numbers = stratified_group_kfold(classes_or_all(clips["label"]), clips["group"], folds) + 1
    return Folds("subject", clips.assign(fold=numbers, scored=True), sorted(set(numbers)) if folds > 1 else [], [], [])


def _shift_notes(pipeline: Pipeline, corpus: Corpus, clips: pd.DataFrame) -> list[str]:
    """Says how many clips are unlike the training data, and what has shifted most."""
    if pipeline.novelty is None:
        return []
    features, names = pipeline.novelty_features(corpus.features[clips.index])
    unlike = pipeline.novelty.is_unlike(features)
    notes = [f"Unlike the training data: {unlike.sum():,} of {count_noun(len(clips), 'clip')} ({unlike.mean():.0%})."]
    shifts = pipeline.novelty.feature_shifts(features, names)
    if len(shifts := shifts[shifts.abs() > _NOTABLE_SHIFT][:5]):
        named = "; ".join(f"{readable_name(name)} ({shift:+.1f})" for name, shift in shifts.items())
        notes.append(f"These features have shifted most, in standard deviations of the training data: {named}.")
    for name, medians in pipeline.novelty.shifted_circumstances(corpus, clips).iterrows():
        notes.append(
            f"The median {name} is {medians['here']:,.1f} here, and was {medians['training']:,.1f} in training."
        )
    return notes


def _unseen(
    corpus: Corpus, pipeline: Pipeline, distinct: bool, cryless: pd.Series
) -> tuple[pd.DataFrame, list[Skipped]]:
    """The clips that the model can fairly be scored on, under its own spelling of their classes."""
    clips = corpus.clips.assign(label=pipeline.predictor.task.match_labels(corpus.clips["label"]))
    heard = pipeline.provenance.has_seen_recording(clips, corpus.peaks)
    met = pipeline.provenance.has_seen_subject(clips) & (not distinct)
    reasons = {
        "seen in training: the model was trained on this audio, or a near-copy": heard,
        "seen in training: the model was trained on its subject": clips["group"].isin(clips["group"][heard | met]),
        f"unknown class: the model knows {abbreviate(pipeline.predictor.task.classes, 8)}": clips["label"].isna(),
        NO_CRY_FOUND: cryless,
    }
    kept, skipped = leave_out(clips, reasons)
    if kept["label"].nunique() < 2:
        hint = "\nIf equal subject ids are different infants, add --distinct-subjects." if (met & ~heard).any() else ""
        hint += "\nTo score clips in which no cry is found, add --any-sound." if cryless.any() else ""
        raise InputError(f"Fewer than two different labels are left to score.{format_reason_counts(skipped)}{hint}")
    return kept, skipped
