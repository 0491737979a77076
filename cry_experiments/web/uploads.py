"""Answering a recording that was dropped on the page."""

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
from cry_experiments.data.extraction import LONG_SECONDS, extract_features
from cry_experiments.data.feature_spec import NO_AUDIO
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.pipeline.answers import Answers, answer_as_json
from cry_experiments.pipeline.episodes import Crying
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.web.playback import AudioResponse
from cry_experiments.web.wording import (
    Card,
    Statement,
    Wording,
    describe_crying,
    describe_episodes,
    describe_unusable,
    in_plain_words,
)
from feature_store.audio import MAX_CLIP_SECONDS, MAX_SECONDS, SAMPLE_RATE, Span, Stream, declared_seconds
from feature_store.errors import InputError, UnusableAudioError
from feature_store.fingerprints import Peaks
from feature_store.runtime.files import short_digest
from feature_store.segmenters import EVERYWHERE
from feature_store.store import FeatureStore

_CLIP_NAME = "the recording"
_MAX_PADDING_ROWS = 20
"""How much a change of format may add to a recording's fingerprint, which has a row for every 16 ms."""

_one_at_a_time = threading.Lock()  # openSMILE is not safe in threads, and an hour of sound takes much memory


@dataclass(frozen=True)
class PageModel:
    """The model behind the page: a pipeline that takes audio, with its card."""

    pipeline: Pipeline
    card: Card

    def __post_init__(self) -> None:
        if not self.pipeline.spec.takes_audio:
            raise InputError(f"{NO_AUDIO} The page takes only audio. Give its tables to `cry predict`.")

    @cached_property
    def description(self) -> Mapping[str, Any]:
        """What the page is told of the model, as JSON."""
        wording = Wording(self.pipeline, self.card)
        return {
            "id": short_digest([self.pipeline.provenance.salt, self.card.title, wording.warnings]),
            "title": self.card.title,
            "warnings": wording.warnings,
            "scope": wording.scope,
            "meanings": list(self.card.meanings.items()),
            "limits": wording.limits,
            "card": render_card(self.card),
            "of_cries": self.pipeline.cries is not None,
        }

    @property
    def max_seconds(self) -> int:
        """The longest recording that it answers. A model that doesn't cut one takes it as a single clip."""
        return MAX_SECONDS if self.pipeline.cries or self.pipeline.spec.segmenter else MAX_CLIP_SECONDS

    def warm_up(self) -> None:
        """Answer a tone, so that no visitor waits for libraries and weights to load."""
        with scratch_folder(shared=False) as folder, _one_at_a_time:
            path = folder / "tone.wav"
            write_wav(path, 0.1 * np.sin(np.arange(3 * SAMPLE_RATE) / 6))
            self._predict(path, any_sound=True)

    def answer(self, upload: Path) -> AudioResponse:
        """Return the answer to a recording, with its sound.

        Its features are written beside the upload, so that they are removed with it.
        """
        with _one_at_a_time:
            try:
                if declared_seconds(upload) > self.max_seconds:  # a browser's recording says so only in its packets
                    raise UnusableAudioError(f"too long: the limit is {self.max_seconds // 60} minutes")
                stream = Stream(upload, max_seconds=self.max_seconds)
                samples = stream.read_all()
            except UnusableAudioError as reason:
                return AudioResponse({"statement": asdict(describe_unusable(str(reason)))})

            answers, cries = self._predict(upload)
            facts = self._describe_answers(answers, self._was_trained_on(stream.digest, samples))
            if _CLIP_NAME in answers.crying or stream.seconds > LONG_SECONDS:
                facts["crying"] = describe_crying(Crying(cries, stream.seconds))
            return AudioResponse(facts, samples, cries)

    def _was_trained_on(self, digest: str, samples: np.ndarray) -> bool:
        """Return whether a recording was trained on, perhaps in another format or at another volume."""
        provenance = self.pipeline.provenance
        fingerprint = Peaks().find([samples])
        # A search of a large corpus would hold up every answer, so only recordings of about this length are compared.
        as_long = {
            name: peaks
            for name, peaks in provenance.peaks.items()
            if abs(len(peaks) - len(fingerprint)) <= _MAX_PADDING_ROWS
        }
        clips = pd.DataFrame({"audio": [digest]})
        seen = replace(provenance, peaks=as_long).has_seen_recording(clips, pd.Series({digest: fingerprint}))
        return bool(seen.item())

    def _predict(self, path: Path, any_sound: bool = False) -> tuple[Answers, list[Span]]:
        """Return the pipeline's answers for a recording, and the cries in it."""
        clips = pd.DataFrame({"clip": [_CLIP_NAME], "path": [path]})
        store = FeatureStore(path.with_name("features"))
        answers = self.pipeline.predict(Manifest(clips), store, any_sound=any_sound, suggest_options=False)

        # A model of cries has put them in the store by now.
        finder = self.pipeline.spec.cry_finder
        found = extract_features(clips, finder, store, "Finding cries", in_memory=True)
        cries = [span for values in found.values for span in finder.segments(values, EVERYWHERE)]
        return answers, cries

    def _describe_answers(self, answers: Answers, is_trained_on: bool) -> dict[str, Any]:
        """Return the answer for the whole recording and for each of its parts, as JSON for the page."""
        answer = answer_as_json(answers.table.to_dict("records")[0])
        if answer["error"]:
            return {"statement": asdict(describe_unusable(answer["error"]))}

        wording = Wording(self.pipeline, self.card)
        parts = answers.timeline_of(_CLIP_NAME)
        part_statements = [wording.describe_answer(part) for part in parts]
        are_episodes = _CLIP_NAME in answers.crying
        if are_episodes and len(parts) > 1:
            statement = describe_episodes(part_statements)
        else:
            statement = wording.describe_answer(answer)

        def as_json(statement: Statement) -> dict[str, Any]:
            # The share was counted on unseen subjects, and doesn't hold for a training recording.
            return asdict(replace(statement, how_often_right=None) if is_trained_on else statement)

        return {
            "model": {key: self.description[key] for key in ("id", "title", "warnings")},
            "is_trained_on": is_trained_on,
            "statement": as_json(statement),
            "part": "Episode" if are_episodes else "Segment",
            "timeline": [
                {"start": part["start"], "end": part["end"], "statement": as_json(part_statement)}
                for part, part_statement in zip(parts, part_statements, strict=True)
            ],
            "notes": [in_plain_words(note) for note in answers.notes],
        }


def render_card(card: Card) -> str:
    """Return a card as HTML. Raw HTML, links and images are not rendered, so that a corpus's names stay text."""
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["link", "image", "autolink"])
    return markdown.render(card.text)
