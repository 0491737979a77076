"""What the labelling page asks of the server: a rater's next stretch, its sound, a decision, and the figures."""

import shlex
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from cry_experiments.common.text import abbreviate, casefold, format_duration
from cry_experiments.data.extraction import NO_CRY
from cry_experiments.data.labelled_folder import LABELS, LabellingSettings, parse_name, read_decisions, save_decision
from cry_experiments.data.marks import CRY, name_key
from cry_experiments.data.raters import CONSENSUS, UNSURE, UNSURE_CRY, find_disputed
from cry_experiments.data.stretches import Stretches
from cry_experiments.reports.labelling import summarise_decisions
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.web.playback import AudioResponse
from feature_store.audio import Excerpt, Span
from feature_store.errors import InputError, UnusableAudioError, unknown_name_error

_MAX_GAIN = 10
_MAX_CLASS_KEYS = 9


class _Message(BaseModel):
    """What the page posts. Each route reads the fields that it needs."""

    rater: str = ""
    stretch: str = ""
    label: str | None = None


@dataclass(frozen=True)
class Labelling:
    """A folder that raters label. It holds no decisions: each request reads them from the disk."""

    folder: Path
    stretches: Stretches
    classes: Sequence[str]

    @classmethod
    def open(cls, folder: Path, classes: Sequence[str], sample: int | None) -> Self:
        """Open a folder that `cry segment` wrote. An option that isn't given is as it was last time."""
        stored = LabellingSettings.read(folder)
        names = {name_key(name): name for name in (parse_name(name, "class") for name in classes or stored.classes)}
        classes = [name for key, name in names.items() if key not in (NO_CRY, UNSURE, UNSURE_CRY)]
        stretches = Stretches.of(folder, sample or stored.sample)

        files = [folder / file for file in stretches.queue["file"].unique()]
        if missing := [file for file in files if not file.is_file()]:
            raise InputError(
                f"{folder} needs its recordings where they were. These are missing: {abbreviate(missing)}."
            )
        LabellingSettings(classes, sample or stored.sample).write(folder)
        return cls(folder, stretches, classes)

    def summarise(self) -> Summary:
        """Yield the figures for the terminal, if anything has been decided."""
        ratings = read_decisions(self.folder)
        if len(ratings):
            yield from summarise_decisions(self.stretches, ratings)
            yield f"The decisions are in {self.folder / LABELS}. To train a model on them, or to fit the detector:"
            yield f"  cry train --data {shlex.quote(str(self.folder))}"
            yield f"  cry segment {shlex.quote(str(self.folder))} --fit --out refitted"

    @property
    def routes(self) -> list[Route]:
        actions = {
            "next": self._find_next,
            "sound": self._read_sound,
            "decide": self._decide,
            "settle": self._settle,
            "figures": self._describe_figures,
        }
        return [Route(f"/labelling/{name}", _as_endpoint(action), methods=["POST"]) for name, action in actions.items()]

    @property
    def answers(self) -> dict[str, str]:
        """The labels that a rater may give, each with its key."""
        classes = enumerate(self.classes or [CRY], start=1)
        keys = {name: str(number) if number <= _MAX_CLASS_KEYS else "" for number, name in classes}
        if self.classes:
            keys[UNSURE_CRY] = "c"
        return {NO_CRY: "0", **keys, UNSURE: "u"}

    def _find_next(self, message: _Message) -> Response:
        """Tell a rater what to hear next. Nothing here says what the detector or another rater made of it."""
        rater = _parse_rater(message.rater)
        queue = self.stretches.queue.index
        decided = _select_by_rater(read_decisions(self.folder), rater)
        decided = decided[decided["item"].isin(queue)]
        is_open = ~queue.isin(decided["item"])
        return JSONResponse(
            {
                "title": self.folder.name,
                "rater": rater,
                "answers": list(self.answers.items()),
                "stretch": queue[is_open.argmax()] if is_open.any() else None,
                "last": decided[["item", "label"]].iloc[-1].to_dict() if len(decided) else None,
                "done": int((~is_open).sum()),
                "total": len(queue),
                "sample": self.stretches.sample,
                "sample_done": int((~is_open)[: self.stretches.sample].sum()),
            }
        )

    def _read_sound(self, message: _Message) -> Response:
        stretch = self._get_stretch(message.stretch).iloc[0]
        path = self.folder / stretch["file"]
        try:
            samples = Excerpt(path, Span(stretch["start"], stretch["end"]), stretch["seconds"]).read_all()
        except UnusableAudioError as reason:
            audio = AudioResponse({"problem": f"This stretch of {path.name} is {reason}."})
        else:
            # A cry in the next room is faint, and those are the ones that a detector misses.
            audio = AudioResponse({}, samples / max(np.abs(samples).max() / 0.9, 1 / _MAX_GAIN))
        body, media_type = audio.as_form()
        return Response(body, media_type=media_type)

    def _decide(self, message: _Message) -> Response:
        """Save a rater's label, or without one take it back. The response comes once that is on disk."""
        self._save(message, _parse_rater(message.rater))
        return self._find_next(message)

    def _settle(self, message: _Message) -> Response:
        self._save(message, CONSENSUS)
        return self._describe_figures(message)

    def _describe_figures(self, message: _Message) -> Response:
        """Return the figures and the disagreements. A rater gets only those on stretches that they have decided."""
        ratings = read_decisions(self.folder)
        by_raters = ratings[ratings["rater"] != CONSENSUS]
        disputed = by_raters[by_raters["item"].isin(find_disputed(by_raters))]
        disputed = disputed[disputed["item"].isin(self.stretches.queue.index)]
        if message.rater:
            disputed = disputed[disputed["item"].isin(_select_by_rater(ratings, _parse_rater(message.rater))["item"])]

        settled = _select_by_rater(ratings, CONSENSUS).groupby("item")["label"].last()
        disagreements = [
            {
                "stretch": item,
                "place": f"{Path(rows['file'].iloc[0]).name} at {format_duration(rows['start'].iloc[0])}",
                "ratings": rows[["rater", "label"]].to_numpy().tolist(),
                "settled": settled.get(item),
            }
            for item, rows in disputed.groupby("item", sort=False)
        ]
        summary = [_describe_part(part) for part in summarise_decisions(self.stretches, ratings)]
        return JSONResponse({"summary": summary, "answers": list(self.answers.items()), "disagreements": disagreements})

    def _save(self, message: _Message, rater: str) -> None:
        if message.label is not None and message.label not in self.answers:
            raise InputError(f"{unknown_name_error('class', message.label, self.answers)} Load the page again.")
        save_decision(self.folder, self._get_stretch(message.stretch), rater, message.label)

    def _get_stretch(self, name: str) -> pd.DataFrame:
        if name not in self.stretches.queue.index:
            raise InputError("This folder has no such stretch. Load the page again.")
        return self.stretches.queue.loc[[name]]


def _as_endpoint(action: Callable[[_Message], Response]) -> Callable[[Request], Awaitable[Response]]:
    async def respond(request: Request) -> Response:
        try:
            return await run_in_threadpool(action, _Message.model_validate_json(await request.body()))
        except ValidationError:
            return PlainTextResponse("Send a rater, a stretch and a label, as JSON.", 400)
        except InputError as error:
            return PlainTextResponse(str(error), 422)

    return respond


def _parse_rater(text: str) -> str:
    name = parse_name(text, "rater")
    if casefold(name) == CONSENSUS:
        raise InputError(f"Settled disagreements are saved under the name '{CONSENSUS}'. Choose another.")
    return name


def _select_by_rater(ratings: pd.DataFrame, rater: str) -> pd.DataFrame:
    return ratings[ratings["rater"].map(casefold) == casefold(rater)]


def _describe_part(part: str | pd.DataFrame) -> dict[str, Any]:
    if isinstance(part, str):
        return {"heading" if isinstance(part, Headline) else "text": part}
    return {"columns": list(part), "rows": part.to_numpy().tolist()}
