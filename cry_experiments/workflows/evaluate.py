"""`cry evaluate`: scores a stored model on another corpus."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import yaml

from cry_experiments.config import Config, Segmentation, resolve_config
from cry_experiments.data.corpus import Corpus
from cry_experiments.data.groups import with_groups
from cry_experiments.data.loading import build_corpus, list_clips, measure_clips
from cry_experiments.data.skipped import Skipped, leave_out, tally_reasons
from cry_experiments.data.sources import locate
from cry_experiments.evaluation.assessment import Assessment, Verdict
from cry_experiments.evaluation.predictions import SHORTCUT, prediction_rows
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.progress import results
from cry_experiments.reports.run import Report
from cry_experiments.splitting.folds import TEST, Folds
from cry_experiments.splitting.group_kfold import stratified_group_kfold
from cry_experiments.text import some
from cry_experiments.tracking.models import load_pipeline
from cry_experiments.tracking.results import log_report, log_skipped
from cry_experiments.tracking.runs import new_run
from cry_experiments.training.checks import doubt_about
from cry_experiments.training.shortcuts import with_shortcuts
from cry_experiments.workflows._summary import show_summary
from cry_experiments.workflows.census import corpus_notes, show_census
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.workers import workers_for
from feature_store.errors import InputError


@dataclass(frozen=True)
class Evaluation(Result):
    run_id: str
    verdict: Verdict
    metrics: dict[str, float]
    report: Report = field(repr=False)

    def show(self) -> None:
        show_summary(self.report)
        results.print(f"Run {self.run_id}. Next: cry ui")


def evaluate(
    model_uri: str,
    *,
    distinct_subjects: bool = False,
    jobs: int | None = None,
    cluster: str | None = None,
    experiment: str | None = None,
    **options: Any,
) -> Evaluation:
    """`distinct_subjects` says that none of the corpus's infants is one of the model's, whatever their ids."""
    if not options.get("data"):
        raise InputError("Say which corpus to score the model on, with --data.")
    pipeline, config = load_pipeline(model_uri), resolve_config(**options)
    predictor, source = pipeline.predictor, locate(config.data)
    workers, spec = workers_for(jobs, cluster), pipeline.spec(config)
    config = config.segmented_by(spec.segmentation)
    measured = measure_clips(list_clips(source, config), spec, workers)
    corpus = build_corpus(source, measured, workers)
    show_census(corpus)
    clips, left_out = _unseen(corpus, pipeline, distinct_subjects)

    clips = clips.join(_shortcuts(clips, corpus, config))
    probabilities = predictor.probabilities_at(corpus.features, clips.index.to_numpy())
    predictions = prediction_rows(clips.assign(fold=TEST), "test", probabilities, predictor.classes, predictor.classes)
    verifiable = corpus.has_subjects and (pipeline.provenance.names_every_subject or distinct_subjects)
    assessment = Assessment(predictions, "subject" if verifiable else "given", doubt=doubt_about(corpus, config))
    skipped = corpus.skipped + left_out
    asked = {"model_uri": model_uri, "data": source.data, "distinct_subjects": distinct_subjects}
    asked |= config.model_dump(
        mode="json",
        include={"label", "classes", "subject_pattern", "label_pattern", "confounds", *Segmentation.names()},
    )
    notes = corpus_notes(corpus, skipped) + assessment.notes()
    report = Report(f"the stored {predictor.model.name}", source.title, assessment, notes, yaml.safe_dump(asked))

    name = f"evaluate {predictor.model.name} on {source.name}"
    with new_run(name, "evaluate", experiment, {"cry.model": predictor.model.name}).ending() as run:
        run.log_params(asked)
        run.log_corpus(corpus, "evaluation")
        log_skipped(run, skipped)
        log_report(run, report)
    return Evaluation(run.id, assessment.verdict, assessment.metrics(), report)


def _shortcuts(clips: pd.DataFrame, corpus: Corpus, config: Config) -> pd.DataFrame:
    """The model's own training clips are not at hand, so the shortcuts are cross-validated on these."""
    folds = stratified_group_kfold(clips["label"], clips["group"], min(config.folds, clips["group"].nunique())) + 1
    split = Folds("subject", clips.assign(fold=folds, scored=True), sorted(set(folds)), [], [])
    return (with_shortcuts(split, corpus, config) if len(split.folds) > 1 else split).clips.filter(regex=f"^{SHORTCUT}")


def _unseen(corpus: Corpus, pipeline: Pipeline, distinct: bool) -> tuple[pd.DataFrame, list[Skipped]]:
    """The clips that the model can fairly be scored on, under its own spelling of their classes."""
    clips = with_groups(corpus.clips).assign(label=pipeline.own_labels(corpus.clips["label"]))
    heard = pipeline.provenance.heard(clips, corpus.peaks)
    met = pipeline.provenance.met(clips) & (not distinct)
    reasons = {
        "seen in training: the model was trained on this audio, or a near-copy": heard,
        "seen in training: the model was trained on its subject": clips["group"].isin(clips["group"][heard | met]),
        f"unknown class: the model knows {some(pipeline.predictor.classes, 8)}": clips["label"].isna(),
    }
    kept, skipped = leave_out(clips, reasons)
    if kept["label"].nunique() < 2:
        hint = "\nIf equal subject ids are different infants, add --distinct-subjects." if (met & ~heard).any() else ""
        raise InputError(f"Fewer than two classes are left to score.{tally_reasons(skipped)}{hint}")
    return kept, skipped
