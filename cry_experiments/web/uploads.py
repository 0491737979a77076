"""The answer to a recording that was dropped on the page."""

import re
import threading
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from markdown_it import MarkdownIt

from cry_experiments.common.paths import scratch_folder
from cry_experiments.data.extraction import extract_features
from cry_experiments.data.feature_spec import NO_AUDIO
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.pipeline.answers import Answers, answer_as_json
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.web.card import Card
from cry_experiments.web.sound import AudioResponse
from cry_experiments.web.wording import Wording, of_episodes, unusable
from feature_store.audio import MAX_SECONDS, SAMPLE_RATE, Span, Stream, declared_seconds
from feature_store.errors import InputError, UnusableAudioError
from feature_store.runtime.files import short_digest
from feature_store.segmenters import EVERYWHERE
from feature_store.store import FeatureStore

_NAME = "the recording"
_TRAINED_ON = "The model learnt from this very recording, so a right answer here is no test of it."
_one_at_a_time = threading.Lock()  # openSMILE is not safe in threads, and an hour of sound takes much memory


def render_card(card: Card) -> str:
    """Without raw HTML, links or images, so that a corpus's names stay text."""
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["link", "image", "autolink"])
    return markdown.render(card.text)


@dataclass(frozen=True)
class PageModel:
    """A pipeline that takes audio, with its card."""

    pipeline: Pipeline
    card: Card

    def __post_init__(self) -> None:
        if not self.pipeline.spec.takes_audio:
            raise InputError(f"{NO_AUDIO} The page takes only audio. Give its tables to `cry predict`.")

    @cached_property
    def description(self) -> Mapping[str, Any]:
        wording = Wording(self.pipeline, self.card)
        return {
            "id": short_digest(asdict(self.card)),
            "title": self.card.title,
            "warnings": wording.warnings,
            "scope": wording.scope,
            "card": render_card(self.card),
            "of_cries": self.pipeline.cries is not None,
        }

    def warm_up(self) -> None:
        """Answers a tone, so that no visitor waits for libraries and weights to load."""
        with scratch_folder(shared=False) as folder, _one_at_a_time:
            write_wav(path := folder / "tone.wav", 0.1 * np.sin(np.arange(3 * SAMPLE_RATE) / 6))
            self._predict(path, any_sound=True)

    def answer(self, upload: Path) -> AudioResponse:
        """Writes its features beside the upload, so that they are removed with it."""
        with _one_at_a_time:
            try:
                if declared_seconds(upload) > MAX_SECONDS:  # a browser's recording says so only in its packets
                    raise UnusableAudioError(f"too long: the limit is {MAX_SECONDS // 60} minutes")
                samples = (stream := Stream(upload, longest=MAX_SECONDS)).whole()
            except UnusableAudioError as reason:
                return AudioResponse({"statement": asdict(unusable(str(reason)))})
            answers, cries = self._predict(upload)
            if any(known.startswith(stream.digest) for known in self.pipeline.provenance.audio):
                answers = replace(answers, notes=[*answers.notes, _TRAINED_ON])
            return AudioResponse(self._facts(answers), samples, cries)

    def _predict(self, path: Path, any_sound: bool = False) -> tuple[Answers, list[Span]]:
        """Also gives the cries, which a model of cries has put in the store by then."""
        clips, store = pd.DataFrame({"clip": [_NAME], "path": [path]}), FeatureStore(path.with_name("features"))
        answers = self.pipeline.predict(Manifest(clips), store, any_sound=any_sound)
        found = extract_features(clips, finder := self.pipeline.spec.cry_finder, store, "Finding cries", in_memory=True)
        return answers, [span for own in found.values for span in finder.segments(own, EVERYWHERE)]

    def _facts(self, answers: Answers) -> dict[str, Any]:
        wording, whole = Wording(self.pipeline, self.card), answer_as_json(answers.table.to_dict("records")[0])
        if whole["error"]:
            return {"statement": asdict(unusable(whole["error"]))}
        timeline, in_episodes = answers.timeline_of(_NAME), _NAME in answers.crying
        parts = list(map(wording.of, timeline))
        return {
            "model": self.description["id"],
            "statement": asdict(of_episodes(parts) if in_episodes and len(parts) > 1 else wording.of(whole)),
            "part": "Episode" if in_episodes else "Segment",
            "timeline": [
                {"start": own["start"], "end": own["end"], "statement": asdict(statement)}
                for own, statement in zip(timeline, parts, strict=True)
            ],
            "notes": [re.sub(r" See --.*", "", note) for note in answers.notes],  # the page has no options
        }
