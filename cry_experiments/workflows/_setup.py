"""The steps before any training: check the request, then load and split the corpus."""

from dataclasses import dataclass, replace
from typing import Self

from cry_experiments.config import Config
from cry_experiments.corpus.corpus import Corpus
from cry_experiments.corpus.listing import Skipped
from cry_experiments.corpus.loading import build_corpus, list_clips, measure_clips
from cry_experiments.corpus.rows import Job
from cry_experiments.corpus.sources import locate
from cry_experiments.corpus.splits import Split, split_clips, split_kind
from cry_experiments.models import Model, load_model
from cry_experiments.terminal import messages, say, table
from cry_experiments.text import count, some
from feature_store.workers import worker_count


@dataclass(frozen=True)
class Setup:
    config: Config
    """With every setting resolved."""
    model: Model
    corpus: Corpus
    split: Split
    asked_device: str
    jobs: int

    @classmethod
    def of(cls, config: Config, jobs: int | None, device: str) -> Self:
        model = load_model(config.model, config.settings)
        model.device(device)
        jobs = worker_count(jobs)
        source = locate(config.data)
        listing = list_clips(source, config)
        split_kind(listing.clips, config)
        corpus = build_corpus(source, measure_clips(listing, config.features, jobs))
        show_census(corpus)
        config = config.model_copy(update={"data": source.data, "features": corpus.feature_set})
        return cls(config, model, corpus, split_clips(corpus.clips, config), device, jobs).with_model(model)

    def with_model(self, model: Model) -> Self:
        config = self.config.model_copy(update={"model": model.name, "settings": model.model_dump(mode="json")})
        return replace(self, config=config, model=model)

    def run_name(self, variant: str | None = None) -> str:
        return " ".join(filter(None, [self.model.name, variant, self.corpus.source.name]))

    @property
    def device(self) -> str:
        return self.model.device(self.asked_device)

    @property
    def job(self) -> Job:
        return Job(self.config.seed, self.device)

    @property
    def parallel_fits(self) -> int:
        return self.jobs if self.device == "cpu" else 1

    @property
    def skipped(self) -> list[Skipped]:
        return self.corpus.skipped + self.split.skipped

    @property
    def notes(self) -> list[str]:
        return [*corpus_notes(self.corpus, self.skipped), *self.split.notes]


def corpus_notes(corpus: Corpus, skipped: list[Skipped]) -> list[str]:
    notes = ["This corpus is synthetic: its scores say nothing about real cries."] if corpus.source.synthetic else []
    if skipped:
        listed = some(f"{clip} ({reason})" for clip, reason in skipped)
        notes.append(f"{count(len(skipped), 'clip')} left out, all listed in skipped.csv: {listed}.")
    return notes


def show_census(corpus: Corpus) -> None:
    subjects = len(set(corpus.clips["subject"]) - {""})
    say(f"{corpus.source.title}: {count(len(corpus.clips), 'clip')} from {count(subjects, 'known subject')}")
    rows = [
        (name, row.clips, len(row.subjects), ", ".join(_shortened(subject) for subject in row.subjects[:3]))
        for name, row in corpus.census().iterrows()
    ]
    messages.print(table(["Class", "Clips", "Subjects", "Such as"], rows))


def _shortened(name: str) -> str:
    return name if len(name) <= 14 else f"{name[:6]}…{name[-6:]}"
