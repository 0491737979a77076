"""A diary of crying: its episodes, its minutes by infant and day, and a picture of each infant's days."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.patches import Patch

from cry_experiments.common.text import abbreviate, casefold, count_noun
from cry_experiments.data.start_times import STARTED, Start
from cry_experiments.pipeline.episodes import HOUR, Crying
from cry_experiments.reports.plots import BLUE, canvas, format_label, render_figure
from feature_store.audio import Span

_EPISODE_COLUMNS = [
    *("file", "subject", "start", "end", "cries", "crying_seconds", "score"),
    *("date", "clock_start", "clock_end", "cry_unit_seconds"),
]
_RECORDED_COLOUR = "#dfe3e8"
_MAX_DAYS_NAMED = 100
_MIN_OVERLAP_SECONDS = 60
"""A start that is given to the minute makes one file seem to begin before the last has ended."""


@dataclass(frozen=True)
class Diary:
    """The crying in some recordings, by the clock.

    Attributes:
        recordings: `file`, `subject`, `seconds`, `start` as a `Start`, and `audio`, a digest of the sound.
        cries: `file`, `start`, `end` and `score`, in order of time within each file.
    """

    recordings: pd.DataFrame
    cries: pd.DataFrame

    def list_recordings(self) -> pd.DataFrame:
        """Return each recording's `file`, `subject`, `seconds` and `started`."""
        table = self.recordings[["file", "subject", "seconds"]].round(3)
        return table.assign(**{STARTED: [start.isoformat() if start else "" for start in self.recordings["start"]]})

    def list_cries(self) -> pd.DataFrame:
        """Return each cry's times, its `episode` within its file, and the pause since that episode's last cry."""
        episodes = self.episodes
        episode = np.repeat(np.arange(len(episodes)), episodes["cries"].astype(int))
        starts = dict(zip(self.recordings["file"], self.recordings["start"], strict=True))
        table = self.cries[["file", "start", "end"]].assign(
            clock=[_format_clock(starts[cry.file], cry.start) for cry in self.cries.itertuples()],
            episode=episodes.groupby("file").cumcount().to_numpy()[episode] + 1,
            detector_score=self.cries["score"],
            duration_s=self.cries["end"] - self.cries["start"],
            pause_before_s=self.cries["start"] - self.cries["end"].groupby(episode).shift(),
        )
        return table.round(3)

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """A row for each run of cries. Its `score` is the detector's mean over those cries."""
        recordings = self.recordings.set_index("file")
        rows = []
        for file, cries in self.cries.groupby("file", sort=False):
            subject, seconds, started = recordings.loc[file, ["subject", "seconds", "start"]]
            starts, ends, scores = cries[["start", "end", "score"]].to_numpy().T
            for start, end in Crying(list(map(Span, starts, ends)), seconds).bouts:
                inside = slice(*np.searchsorted(starts, [start, end]))
                lengths = ends[inside] - starts[inside]
                score = np.average(scores[inside], weights=lengths)
                clock = [_format_clock(started, start), _format_clock(started, end)]
                day = (clock[0] or str(started or ""))[:10]
                rows.append([file, subject, start, end, len(lengths), end - start, score, day, *clock, lengths.sum()])
        return pd.DataFrame(rows, columns=_EPISODE_COLUMNS).round(3)

    @cached_property
    def by_day(self) -> pd.DataFrame:
        """A row for each subject and date that was recorded. Either is "" for the recordings that lack it."""
        spans = self._spans
        minutes = (spans["end"] - spans["start"]) / 60
        totals = spans[["subject", "date"]].assign(
            recorded_minutes=minutes.mask(spans["is_crying"], 0),
            crying_minutes=minutes.where(spans["is_crying"], 0),
            episodes=spans["is_crying"] & ~spans["began_earlier"],
        )
        return totals.groupby(["subject", "date"], as_index=False).sum().round(3)

    def notes(self) -> list[str]:
        """Say which recordings lack a subject or a start, and which overlap."""
        recordings = self.recordings
        has_date = recordings["start"].notna()
        has_time = recordings["start"].map(lambda start: isinstance(start, datetime))
        reasons = {
            "No subject, so by_day.csv has a row without one: {}. "
            "Give --subject-pattern, or a manifest with `subject`.": recordings["subject"] == "",
            "No start, so by_day.csv has a row without a date: {}. "
            f"Give a manifest with `{STARTED}`, or names such as baby3_2026-03-02_0930.wav.": ~has_date,
            "A date but no time, so all of it counts on that date, and it isn't drawn: {}.": has_date & ~has_time,
            "Begins before the infant's previous recording ends, and the time that they share counts once: {}.": (
                recordings["file"].isin(self._find_overlapping())
            ),
            "The same sound as another recording. It counts again only under another subject or start: {}.": (
                recordings["audio"].duplicated()
            ),
        }
        notes = []
        for reason, applies in reasons.items():
            names = [re.split(r"[/\\]", file)[-1] for file in recordings["file"][applies]]
            if names:
                notes.append(reason.format(f"{count_noun(len(names), 'recording')} ({abbreviate(names)})"))
        return notes

    def pictures(self) -> Iterator[tuple[str, bytes]]:
        """Yield a file's name and a PNG for each subject that has a recording with a time of day."""
        names: set[str] = set()
        for subject, spans in self._spans.dropna(subset="hour").groupby("subject"):
            name = "diary-" + re.sub(r"[^\w-]+", "_", subject or "no-subject")[:60]
            while casefold(name) in names:
                name += "_"
            names.add(casefold(name))
            yield f"{name}.png", _plot_days(subject or "No subject", spans)

    @cached_property
    def _timelines(self) -> pd.DataFrame:
        """The recordings, each with a `timeline` and its `origin` on that, in seconds.

        Only recordings of one infant that have a time of day share a timeline, and so can overlap.
        """
        lacks_zone = self.recordings["start"].map(lambda start: isinstance(start, datetime) and not start.tzinfo)
        clock_only = set(self.recordings["subject"][lacks_zone])
        timelines = []
        origins = []
        for row in self.recordings.itertuples():
            has_time = isinstance(row.start, datetime)
            timelines.append(row.subject if has_time and row.subject else row.audio)
            if not has_time:
                origins.append(0)
            elif row.subject in clock_only:  # where some starts have no zone, all are compared as they are written
                origins.append(row.start.replace(tzinfo=UTC).timestamp())
            else:
                origins.append(row.start.timestamp())
        return self.recordings.assign(timeline=timelines, origin=origins)

    def _find_overlapping(self) -> pd.Series:
        timed = self._timelines.query("origin != 0").sort_values("origin")
        reached = (timed["origin"] + timed["seconds"]).groupby(timed["timeline"]).cummax()
        shared = reached.groupby(timed["timeline"]).shift() - timed["origin"]
        return timed["file"][shared >= np.minimum(_MIN_OVERLAP_SECONDS, timed["seconds"] / 2)]

    @cached_property
    def _spans(self) -> pd.DataFrame:
        """What was recorded and what was crying, cut at each midnight, and joined where recordings overlap."""
        episodes = {file: rows[["start", "end"]].to_numpy() for file, rows in self.episodes.groupby("file")}
        rows = [
            row for each in self._timelines.itertuples() for row in _cut_at_midnight(each, episodes.get(each.file, []))
        ]

        keys = ["subject", "date", "timeline", "is_crying"]
        spans = pd.DataFrame(rows).sort_values([*keys, "start", "began_earlier"], ignore_index=True)
        spans["reached"] = spans.groupby(keys)["end"].cummax()
        is_joined = spans["start"] <= spans.groupby(keys)["reached"].shift()
        joined = spans.groupby((~is_joined).cumsum())
        return joined.first().assign(end=joined["end"].max())


def _format_clock(started: Start, seconds: float) -> str:
    """Return the date and time so far into a recording, in ISO form, or "" if its time of day is unknown."""
    return _clock_at(started, seconds).isoformat(timespec="seconds") if isinstance(started, datetime) else ""


def _clock_at(started: datetime, seconds: float) -> datetime:
    if started.tzinfo:  # the clocks may be put forward or back meanwhile
        return datetime.fromtimestamp(started.timestamp() + seconds, started.tzinfo)
    return started + timedelta(seconds=seconds)


def _split_into_days(started: Start, seconds: float) -> Iterator[tuple[str, Span]]:
    """Yield each date of a recording, with the stretch of it that falls on that date."""
    if not isinstance(started, datetime):
        yield str(started or ""), Span(0, seconds)
        return
    day = started.date()
    position = 0.0
    while position < seconds:
        midnight = datetime.combine(day + timedelta(days=1), time(), started.tzinfo or UTC)
        end = midnight.timestamp() - started.replace(tzinfo=midnight.tzinfo).timestamp()
        yield str(day), Span(position, min(end, seconds))
        day = midnight.date()
        position = end


def _cut_at_midnight(recording: Any, episodes: Any) -> Iterator[dict[str, Any]]:
    """Yield a row for each day's part of a recording, and of each of its episodes."""
    spans = [(False, 0, recording.seconds), *((True, start, end) for start, end in episodes)]
    for date, day in _split_into_days(recording.start, recording.seconds):
        for is_crying, start, end in spans:
            if start >= day.end or end <= day.start:
                continue
            first = max(start, day.start)
            hour = np.nan
            if isinstance(recording.start, datetime):
                clock = _clock_at(recording.start, first)
                hour = clock.hour + clock.minute / 60 + clock.second / HOUR
            yield {
                "subject": recording.subject,
                "date": date,
                "timeline": recording.timeline,
                "is_crying": is_crying,
                "start": recording.origin + first,
                "end": recording.origin + min(end, day.end),
                "hour": hour,
                "began_earlier": start < day.start,
            }


def _plot_days(subject: str, spans: pd.DataFrame) -> bytes:
    """Draw a row for each day, from midnight to midnight, with its minutes of crying at the right."""
    spans = spans.assign(hours=(spans["end"] - spans["start"]) / HOUR)
    days = spans.groupby("date")
    with canvas(11, 1.5 + 0.3 * min(len(days), _MAX_DAYS_NAMED)) as figure:
        axes = figure.subplots()
        totals = []
        for row, (_, day) in enumerate(days):
            recorded = day[~day["is_crying"]]
            crying = day[day["is_crying"]]
            for part, colour in ((recorded, _RECORDED_COLOUR), (crying, BLUE)):
                bars = part[["hour", "hours"]].to_numpy()
                axes.broken_barh(
                    bars, (row - 0.35, 0.7), color=colour, linewidth=0.4
                )  # an edge keeps a short one in sight
            totals.append(f"{60 * crying['hours'].sum():,.1f} of {60 * recorded['hours'].sum():,.0f} min")

        named = slice(None, None, 1 + (len(days) - 1) // _MAX_DAYS_NAMED)
        rows = range(len(days))[named]
        axes.set_yticks(rows, list(days.groups)[named])
        axes.secondary_yaxis("right").set_yticks(rows, totals[named])
        axes.set_xticks(range(0, 25, 3), [f"{hour:02}:00" for hour in range(0, 25, 3)])
        axes.set(xlim=(0, 24), ylim=(len(days) - 0.5, -0.5), xlabel="Time of day")
        axes.set_title(f"{format_label(subject, 60)}: crying by the clock", loc="left")
        handles = [Patch(color=BLUE, label="Crying"), Patch(color=_RECORDED_COLOUR, label="Recorded")]
        axes.legend(handles=handles, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
        return render_figure(figure)
