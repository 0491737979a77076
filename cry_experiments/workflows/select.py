"""`cry select`: each classifier on all features, against the same classifier after each selector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from cry_experiments.common.text import format_csv
from cry_experiments.config import Config, match_name, split_names
from cry_experiments.evaluation.assessment import Assessment, describe_doubts
from cry_experiments.evaluation.subjects import is_by_subject, name_score, unit_of
from cry_experiments.models import load_model, with_settings
from cry_experiments.models.base import Model
from cry_experiments.reports.description import format_headline, format_score
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.selection import ALL_FEATURES, Pairing, SelectionReport
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.selection import selector_names
from cry_experiments.tracking.restating import restate_other_runs
from cry_experiments.tracking.results import log_config
from cry_experiments.tracking.runs import REPORT_FILE, Run, new_run
from cry_experiments.training.variants import ScoredVariant, Variant
from cry_experiments.workflows.experiment import Experiment, require_from_scratch
from cry_experiments.workflows.result import Result
from feature_store.errors import InputError

MODELS = ("knn", "naive_bayes", "tree", "random_subspace", "linear_svc")
_MIN_FEATURES_TO_KEEP = 20


@dataclass(frozen=True)
class SelectorScores(Result):
    """The result of `cry select`.

    Attributes:
        scores: For each classifier and selector, the UAR and its paired difference from that on all features.
        selectors: For each selector, how many features it kept, how stably, and from which feature groups.
    """

    run_id: str
    scores: list[dict[str, Any]]
    selectors: list[dict[str, Any]]
    report: SelectionReport = field(repr=False)
    report_path: str = field(repr=False)

    def summary(self) -> Summary:
        yield Headline(f"\n{self.report.sentence}")
        yield self.report.display_scores("\n")
        yield self.report.display_choices()
        yield "In brackets, the 95% interval of the paired difference from all features."
        yield from self.report.notes
        yield f"Run {self.run_id}. The plot is in {self.report_path}"


def select(config: Config, models: str | Sequence[str] | None, selectors: str | Sequence[str] | None) -> SelectorScores:
    """Cross-validate each classifier with each selector and with none, and log the table as a run."""
    classifiers = _load_classifiers(models, config.settings)
    methods = split_names(selectors) or selector_names()
    pairings = {}
    for selector in [ALL_FEATURES, *methods]:
        for classifier in classifiers:
            pairings[Pairing(classifier.short_name, selector)] = classifier.changed({"select": selector})
    if all(selector == ALL_FEATURES for selector in methods):
        raise InputError("Give --selectors at least one method to set against all features, such as anova.")

    experiment = Experiment.of(require_from_scratch(config), load_model("majority", {})).require_classes("select")
    if not match_name("keep", config.settings):
        n_features = len(experiment.corpus.feature_names)
        # A tenth of few features would be too few, so up to half of those are kept.
        keep = max(n_features // 10, min(_MIN_FEATURES_TO_KEEP, (n_features + 1) // 2))
        pairings = {pairing: model.changed({"keep": keep}) for pairing, model in pairings.items()}

    with new_run(f"select {experiment.corpus.source.name}", "select", config.experiment).ending() as run:
        request = {
            "models": [classifier.short_name for classifier in classifiers],
            "selectors": list(methods),
            "keep": pairings[Pairing(classifiers[0].short_name, ALL_FEATURES)].keep,
        }
        run.log_params(experiment.config.model_copy(update={"model": None}).options() | config.settings | request)
        run.tag(RunTags(split=experiment.folds.kind, folds=experiment.folds.fingerprint))
        run.log_corpus(experiment.corpus, "training", experiment.skipped)

        report = _score_pairings(run, experiment, pairings)
        tables = {"scores": report.scores, "selectors": report.choices(), "features": report.shares.reset_index()}
        run.log_files({f"{name}.csv": format_csv(table) for name, table in tables.items()})
        run.log_files({REPORT_FILE: report.html(), "differences.png": report.plot()})
        score_name = name_score("uar", unit_of(experiment.folds.clips))
        run.tag(RunTags(score=format_score(f"corrected_{score_name}", report.corrected)))
        run.describe(report.sentence)
    restate_other_runs(run.id)

    choices = report.choices().astype(object).where(pd.notna, None)
    return SelectorScores(
        run.id, report.scores.to_dict("records"), choices.to_dict("records"), report, run.locate_artifact(REPORT_FILE)
    )


def _load_classifiers(names: str | Sequence[str] | None, settings: Mapping[str, Any]) -> list[Model]:
    classifiers = with_settings([load_model(name, {}) for name in split_names(names) or MODELS], settings)
    for classifier in classifiers:
        if classifier.frames:
            raise InputError(f"{classifier.name} takes frames, and has no features to select. Take it out of --models.")
    return classifiers


def _score_pairings(parent: Run, experiment: Experiment, pairings: Mapping[Pairing, Model]) -> SelectionReport:
    def log_pairing(pairing: Pairing, variant: ScoredVariant) -> None:
        _log_as_trial(parent, experiment.with_model(pairings[pairing]), variant.assessment)

    variants = {}
    for pairing, model in pairings.items():
        # With this key, each fold's selection is made once for all classifiers.
        variants[pairing] = replace(
            Variant.of(experiment.with_model(model).job), preprocessing_key=model.preprocessing_key
        )
    scored = experiment.score_variants(variants, "Selecting and scoring", log_pairing)

    kept = {}
    for pairing, variant in scored.items():
        if pairing.selector not in kept:
            kept[pairing.selector] = [np.asarray(fit.predictor.columns) for fit in variant.fits.values()]
    clip_counts = None
    if is_by_subject(experiment.folds.clips):
        clip_counts = {pairing: scored[pairing].assessment.by_clip.headline.counts for pairing in pairings}
    return SelectionReport(
        corpus=experiment.corpus.source.title,
        feature_names=experiment.corpus.feature_names,
        counts={pairing: scored[pairing].assessment.headline.counts for pairing in pairings},
        kept=kept,
        clip_counts=clip_counts,
        notes=experiment.notes + describe_doubts(variant.assessment for variant in scored.values()),
    )


def _log_as_trial(parent: Run, experiment: Experiment, assessment: Assessment) -> None:
    """Log a pairing like a sweep's trial, so that a model trained on this table's advice is corrected for it."""
    with parent.child(f"{experiment.model.short_name} {experiment.model.select}", "trial").ending() as run:
        run.tag(RunTags(folds=experiment.folds.fingerprint, score=format_headline(assessment)))
        log_config(run, experiment.config)
        run.log_files({"predictions.parquet": assessment.predictions.to_parquet(index=False)})
        run.log_metrics(assessment.metrics())
