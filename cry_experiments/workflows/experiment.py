"""An experiment: a model, a corpus and its folds, which is all that is settled before any training."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import pandas as pd

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.progress import FitContext, ignore_progress
from cry_experiments.common.text import abbreviate
from cry_experiments.config import Config
from cry_experiments.data.augmentation import NONE, Augmentation
from cry_experiments.data.corpus import Corpus, load_corpus
from cry_experiments.data.covariates import parse_covariates, require_no_features
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.logged_manifest import make_manifest, manifest_fingerprint
from cry_experiments.data.manifest import Skipped
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.correction import Correction
from cry_experiments.evaluation.screening import OperatingPoint
from cry_experiments.evaluation.task import Classification, Regression, task_from_labels, without_tuning
from cry_experiments.models import load_model
from cry_experiments.models.base import Model
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.splitting.folds import Folds, choose_split_kind, make_folds
from cry_experiments.tracking.client import check_store
from cry_experiments.tracking.models import load_pipeline
from cry_experiments.training.checks import add_checks
from cry_experiments.training.conditions import StressTest
from cry_experiments.training.fold_jobs import FINAL, FoldJob
from cry_experiments.training.pool import memory_map, workers_for_device
from cry_experiments.training.variants import Name, ScoredVariant, Variant, score_variants
from cry_experiments.workflows.repeating import check_same_corpus, restore_column_checks, suggesting_manifest
from cry_experiments.workflows.resources import load_detector, make_workers
from feature_store.errors import InputError
from feature_store.runtime.workers import Workers


@dataclass(frozen=True)
class Experiment:
    """A model, a corpus and its folds, ready to be trained.

    `Experiment.of` makes one from what the user asked for: it checks the options, extracts the features and splits the
    clips. After that it is cheap to vary, as `with_model` shares the corpus and the folds, so the scores are paired.
    To train, pass its `job` to a `Pool`, or call `score_variants`. `assess` then scores any predictions.

    Attributes:
        config: The request, with every option and setting resolved. Running it again repeats the experiment.
        model: The model, with its settings.
        corpus: The clips and their features. The rows of any augmentations follow those of the clips.
        folds: What each fit holds out, with the shortcuts' answers and any doubt about the subject ids.
        start: The stored model that is trained further, if any.
        workers: The processes or the cluster that extract features. `fit_workers` are those that may train.
        augmentation: How the training clips were augmented.
    """

    config: Config
    model: Model
    corpus: Corpus
    folds: Folds
    start: Pipeline | None
    workers: Workers
    augmentation: Augmentation = field(default_factory=Augmentation)

    @classmethod
    def of(cls, config: Config, model: Model | None = None) -> Self:
        """Check the request, then load, split and augment the corpus. A `model` takes the place of the config's."""
        start = load_pipeline(config.from_model) if config.from_model else None
        if model is None:
            model = _continue_model(start, config) if start else load_configured_model(config)

        workers = make_workers(config)
        if not workers.cluster:
            model.device(config.device)  # refuses a device that this machine lacks
        if workers.forked:
            model.load_libraries()  # once, and not in each worker
        check_store()  # so that a fault in tracking is met before extraction

        spec = start.spec.with_segmentation(config) if start else FeatureSpec.of(config, model.frames)
        spec = spec.with_detector(load_detector(config))
        require_no_features(config.covariates, spec.names or [])
        config = _apply_model_defaults(config, model, start)
        store = open_feature_store(workers)
        augmentation = Augmentation.of(config, store)
        with suggesting_manifest(config):
            corpus = load_corpus(config, spec, store, partial(_check_before_extraction, config=config, model=model))
        corpus = check_same_corpus(corpus, config)

        config = _resolve_options(config, corpus, start)
        folds = restore_column_checks(_make_checked_folds(corpus, config, start), corpus, config)
        experiment = cls(config, model, corpus, folds, start, workers)
        return experiment.with_model(model).augmented(config, augmentation)

    def augmented(self, request: Config, augmentation: Augmentation | None = None) -> Self:
        """Return this experiment, which has no augmentations yet, with those that a config asks for."""
        if self.corpus.kind == "table":
            if request.augment not in (None, NONE) or request.copies or request.noise:
                raise InputError(
                    "These are features in a table, and only audio can be altered. "
                    "Leave out --augment, --copies and --noise."
                )
            corpus = replace(self.corpus, features=memory_map(self.corpus.features))
            return replace(self, config=self.config.model_copy(update={"augment": None}), corpus=corpus)

        store = open_feature_store(self.workers)
        augmentation = augmentation or Augmentation.of(request, store)
        corpus, augmented_rows = augmentation.augment(self.corpus, self.folds.development, store)
        options = {
            "augment": augmentation.spelling,
            "copies": augmentation.per_clip if augmentation.kinds else None,
            "noise": augmentation.noise.folder,
        }
        return replace(
            self,
            config=self.config.model_copy(update=options),
            corpus=replace(corpus, features=memory_map(corpus.features)),
            folds=replace(self.folds, augmented_rows=augmented_rows),
            augmentation=augmentation,
        )

    def with_model(self, model: Model) -> Self:
        """Return the experiment of another model, on the same corpus and folds."""
        config = self.config.model_copy(update={"model": model.name, "settings": model.active_settings})
        return replace(self, config=config, model=model)

    def with_start(self, model_uri: str) -> Self:
        """Return the experiment that trains a stored model further. Subjects that it knows are not held out."""
        start = load_pipeline(model_uri)
        config = self.config.model_copy(update={"from_model": model_uri})
        folds = replace(_make_checked_folds(self.corpus, config, start), augmented_rows=self.folds.augmented_rows)
        return replace(self, config=config, start=start, folds=folds)

    def require_classes(self, command: str) -> Self:
        """Refuse a numeric label and return this without screening, for a command that has no use for either."""
        if not self.corpus.classes:
            raise InputError(f"`cry {command}` is for classes, and this label is a number. See --task.")
        return replace(self, config=self.config.model_copy(update={"positive": None}))

    @property
    def device(self) -> str:
        """The device to train on. For a cluster it is left as it was asked for, because each worker chooses its own."""
        return self.config.device if self.workers.cluster else self.model.device(self.config.device)

    @property
    def fit_workers(self) -> Workers:
        """The workers that may train side by side."""
        return workers_for_device(self.workers, self.device)

    @property
    def job(self) -> FoldJob:
        """The job of the final fit. Its `for_fold` gives those of the folds."""
        return FoldJob(
            model=self.model,
            folds=self.folds,
            fold=FINAL,
            context=FitContext(self.config.seed, self.device),
            start=self.start.predictor if self.start else None,
            operating_point=OperatingPoint.of(self.config),
        )

    def score_variants(
        self,
        variants: Mapping[Name, Variant],
        title: str,
        on_scored: Callable[[Name, ScoredVariant], None] = ignore_progress,
    ) -> dict[Name, ScoredVariant]:
        """Fit and assess named variants of this experiment's `job`. See `training.variants.score_variants`."""
        return score_variants(variants, self.corpus.features, self.workers, title, self.assess, on_scored)

    def assess(self, predictions: Iterable[pd.DataFrame], correction: Correction | None = None) -> Assessment:
        """Join tables of predictions, and return their assessment under this experiment's split and screening."""
        table = pd.concat(predictions, ignore_index=True)
        if self.config.positive:
            table = table.assign(positive=self.config.positive)
        return Assessment(table, self.folds.kind, correction, self.folds.doubt, self.config.prevalence)

    @property
    def covariates(self) -> pd.DataFrame:
        """The columns that `--covariates` names, indexed by the clips' names. They are never logged from here."""
        if self.config.covariates and self.folds.headline_clips.empty:
            raise InputError("--covariates is for held-out clips, and the stored model knows all of these subjects.")
        clips = self.corpus.clips.filter(["clip", "subject", "label"]).join(self.corpus.metadata)
        return parse_covariates(clips.drop_duplicates("clip").set_index("clip", drop=False), self.config)

    def make_stress_test(self) -> StressTest | None:
        """Return the stress test that the config asks for, if any. A mistake in its options is refused here."""
        training_peaks = pd.concat([self.corpus.peaks, self.augmentation.noise.peaks_by_digest])
        test = StressTest.of(self.config, self.corpus.spec, training_peaks, open_feature_store(self.workers))
        if test and self.folds.headline_clips.empty:
            raise InputError("--stress is for held-out clips, and the stored model knows all of these subjects.")
        return test

    def run_name(self, qualifier: str | None = None) -> str:
        """Return a name for a run: the model, any qualifier such as a preset, and the corpus."""
        return " ".join(word for word in (self.model.short_name, qualifier, self.corpus.source.name) if word)

    @property
    def skipped(self) -> list[Skipped]:
        """The files and clips that loading or splitting left out, each with its reason."""
        return self.corpus.skipped + self.folds.skipped

    @property
    def notes(self) -> list[str]:
        """What a reader of the results should know about the corpus and its folds."""
        notes = [*self.corpus.all_notes(self.skipped), *self.folds.notes]
        duplicates = int(self.corpus.clips["copied"].sum())
        if duplicates:
            notes.append(
                f"{duplicates:,} clips have a copy or near-copy, and stay on its side. `cry audit` lists them."
            )

        augmented = len(self.folds.augmented_rows)
        development = len(self.folds.development)
        if 0 < augmented < self.augmentation.per_clip * development:
            notes.append(f"Training had {augmented:,} altered copies of {development:,} clips, to save memory.")
        return notes


def load_configured_model(config: Config) -> Model:
    """Return the model that a config names, with its settings and with the revision of any pretrained weights."""
    return load_model(config.model, config.settings).with_pinned_weights()


def require_from_scratch(config: Config) -> Config:
    """Return the config, or refuse it if it starts from a stored model."""
    if config.from_model:
        raise InputError("Only `cry train` can start from a stored model. Take from_model out of the config file.")
    return config


def _continue_model(start: Pipeline, config: Config) -> Model:
    """Return the stored model with the config's settings, or refuse a request that doesn't suit it."""
    stored = start.predictor.model
    spec = start.spec
    stored.for_further_training({})  # refuses a model that can't be trained further, before any other complaint
    if stored.name != config.model:
        raise InputError(f"The stored model is `{stored.name}`, not `{config.model}`. Use `cry train {stored.name}`.")
    if config.features not in (None, spec.features) and str(FeatureSpec.of(config).feature_set) != spec.features:
        raise InputError(f"{config.from_model} takes {spec.features} features. Leave out --features.")
    for option, trained in {"hear": spec.hear, "level": spec.level}.items():
        if spec.takes_audio and getattr(config, option) not in (None, trained):
            raise InputError(f"{config.from_model} was trained with --{option} {trained}. Give that, or leave it out.")
    return stored.for_further_training(config.settings)


def _apply_model_defaults(config: Config, model: Model, start: Pipeline | None) -> Config:
    """Return the config with the task and the augmentation that the model calls for."""
    options: dict[str, str] = {}
    if start:
        options["task"] = start.predictor.task.name
    elif not model.supports(Classification.name):
        options["task"] = config.task or Regression.name
    if model.frames and not config.sets_augmentation:  # augmentation costs such models much time, and accuracy
        options["augment"] = NONE
    return config.model_copy(update=options)


def _check_before_extraction(clips: pd.DataFrame, config: Config, model: Model) -> None:
    """Refuse a corpus that can't be split, an unknown positive class, or a task that the model can't do."""
    choose_split_kind(clips, config)
    task = task_from_labels(clips["label"]).with_positive_class(config.positive, config.prevalence)
    if not model.supports(task.name):
        raise InputError(
            f"{model.short_name} can't do {task.name}, as linear_svc can. Change the model, or see --task."
        )


def _resolve_options(config: Config, corpus: Corpus, start: Pipeline | None) -> Config:
    """Return the config with the values that loading the corpus has settled."""
    task = without_tuning(start.predictor.task) if start else task_from_labels(corpus.clips["label"])
    task = task.with_positive_class(config.positive, config.prevalence)
    spec = corpus.spec
    resolved = {
        "task": task.name,
        "positive": task.recorded.get("positive"),
        "data": corpus.source.data,
        "manifest": str(Path(config.manifest).expanduser().resolve()) if config.manifest else None,
        "corpus_fingerprint": manifest_fingerprint(make_manifest(corpus)),
        "features": spec.features,
        "hear": spec.hear if spec.takes_audio else None,
        "level": spec.level if spec.takes_audio else None,
    }
    if corpus.kind == "table":  # so that whatever is trained again from this config has the same features
        added = [name for name in config.covariates if name not in config.ignore_columns]
        config = config.model_copy(update={"ignore_columns": (*config.ignore_columns, *added)})
    return config.model_copy(update=resolved | spec.segmentation.model_dump())


def _make_checked_folds(corpus: Corpus, config: Config, start: Pipeline | None) -> Folds:
    """Split the corpus and add the checks. Clips and subjects that a stored model knows are only trained on."""
    if start is None:
        return add_checks(make_folds(corpus.clips, config), corpus, config)

    labels = start.predictor.task.match_labels(corpus.clips["label"])
    if labels.isna().any():
        unknown = sorted(set(corpus.clips["label"][labels.isna()]))
        raise InputError(
            f"The stored model has no class {abbreviate(unknown)}. Keep only its own classes, with --classes."
        )
    provenance = start.provenance
    seen = provenance.has_seen_recording(corpus.clips, corpus.peaks) | provenance.has_seen_subject(corpus.clips)
    folds = add_checks(make_folds(corpus.clips.assign(label=labels), config, seen), corpus, config)

    if OperatingPoint.of(config):
        if not folds.numbers:
            raise InputError("A threshold is set on unseen subjects, and the stored model knows all of these.")
    elif "threshold" in start.predictor.task.recorded:
        folds.notes.append("The new model has no threshold, as the stored one had. --sensitivity sets one again.")
    if folds.kind == "subject" and not provenance.names_every_subject:
        return replace(folds, kind="given")
    return folds
