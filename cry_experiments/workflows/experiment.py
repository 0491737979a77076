"""The steps before any training: check the request, then load and split the corpus."""

from dataclasses import dataclass, replace
from typing import Self

from cry_experiments.config import Config, Segmentation
from cry_experiments.data.corpus import Corpus
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.loading import build_corpus, list_clips, measure_clips
from cry_experiments.data.skipped import Skipped
from cry_experiments.data.sources import locate
from cry_experiments.fit_context import FitContext
from cry_experiments.models import Model, load_model
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.splitting.folds import Folds, make_folds, split_kind
from cry_experiments.text import some
from cry_experiments.tracking.client import connect
from cry_experiments.tracking.models import load_pipeline
from cry_experiments.training.checks import checked
from cry_experiments.training.fold_jobs import FINAL, FoldJob
from cry_experiments.workflows.census import corpus_notes, show_census
from feature_store.errors import InputError
from feature_store.feature_set import FeatureSet
from feature_store.runtime.workers import Workers


@dataclass(frozen=True)
class Experiment:
    config: Config
    """With every setting resolved."""
    model: Model
    corpus: Corpus
    split: Folds
    start: Pipeline | None
    asked_device: str
    workers: Workers

    @classmethod
    def of(cls, config: Config, workers: Workers, device: str) -> Self:
        start = load_pipeline(config.from_model) if config.from_model else None
        model = _continued(start, config) if start else load_model(config.model, config.settings).with_pinned_weights()
        if not workers.cluster:
            model.device(device)
        connect()  # so that a fault there is met before extraction
        source = locate(config.data)
        own = FeatureSpec.of(config, model.frames)
        spec = start.spec(config) if start else own
        config = config.segmented_by(spec.segmentation)
        manifest = list_clips(source, config)
        split_kind(manifest.clips, config)
        corpus = build_corpus(source, measure_clips(manifest, spec, workers), workers)
        show_census(corpus)
        if "span" in corpus.clips and not config.chosen:
            config = config.segmented_by(Segmentation(segment="given"))
        config = config.model_copy(update={"data": source.data, "features": corpus.feature_set, "level": spec.level})
        return cls.on(corpus, config, model, start, device, workers)

    @classmethod
    def on(
        cls, corpus: Corpus, config: Config, model: Model, start: Pipeline | None, device: str, workers: Workers
    ) -> Self:
        split = _split_for(start, corpus, config) if start else make_folds(corpus.clips, config)
        return cls(config, model, corpus, checked(split, corpus, config), start, device, workers).with_model(model)

    def with_model(self, model: Model) -> Self:
        config = self.config.model_copy(update={"model": model.name, "settings": model.model_dump(mode="json")})
        return replace(self, config=config, model=model)

    def run_name(self, variant: str | None = None) -> str:
        return " ".join(filter(None, [self.model.name, variant, self.corpus.source.name]))

    @property
    def device(self) -> str:
        """A cluster's workers choose their own."""
        return self.asked_device if self.workers.cluster else self.model.device(self.asked_device)

    @property
    def job(self) -> FoldJob:
        start = self.start.predictor if self.start else None
        return FoldJob(self.model, self.split, FINAL, FitContext(self.config.seed, self.device), start)

    @property
    def fit_workers(self) -> Workers:
        return self.workers if self.device == "cpu" or self.workers.cluster else Workers()

    @property
    def skipped(self) -> list[Skipped]:
        return self.corpus.skipped + self.split.skipped

    @property
    def notes(self) -> list[str]:
        notes = [*corpus_notes(self.corpus, self.skipped), *self.split.notes]
        if copies := int(self.corpus.clips["copied"].sum()):
            notes.append(f"{copies:,} clips have a copy or near-copy, and stay on its side. `cry audit` lists them.")
        return notes


def from_scratch(config: Config) -> Config:
    if config.from_model:
        raise InputError("Only `cry train` can start from a stored model. Take from_model out of the config file.")
    return config


def _continued(start: Pipeline, config: Config) -> Model:
    stored = start.predictor.model
    stored.continued({})
    if stored.name != config.model:
        raise InputError(f"The stored model is `{stored.name}`, not `{config.model}`. Use `cry train {stored.name}`.")
    if (
        config.features
        and config.features != start.feature_set
        and str(FeatureSet.parse(config.features)) != start.feature_set
    ):
        raise InputError(f"{config.from_model} takes {start.feature_set} features. Leave out --features.")
    if config.level not in (None, start.level):
        raise InputError(f"{config.from_model} was trained with --level {start.level}. Give that, or leave it out.")
    return stored.continued(config.settings)


def _split_for(start: Pipeline, corpus: Corpus, config: Config) -> Folds:
    labels = start.own_labels(corpus.clips["label"])
    if labels.isna().any():
        strange = sorted(set(corpus.clips["label"][labels.isna()]))
        raise InputError(f"The stored model has no class {some(strange)}. Keep only its own classes, with --classes.")
    seen = start.provenance.heard(corpus.clips, corpus.peaks) | start.provenance.met(corpus.clips)
    split = make_folds(corpus.clips.assign(label=labels), config, seen)
    return (
        replace(split, kind="given") if split.kind == "subject" and not start.provenance.names_every_subject else split
    )
