"""When each recording began: from a manifest's columns, or from a date and a time in its name.

A date that can be read in two ways is never guessed. Its recording gets no start, and a note says why.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time
from pathlib import Path
from typing import NamedTuple, Self, get_args
from zoneinfo import ZoneInfo, available_timezones

import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun, is_blank
from cry_experiments.data.tables.columns import bare_name, find_segment_columns
from cry_experiments.options import DateOrder
from feature_store.errors import InputError, unknown_name_error

STARTED = "started"
"""The column for a recording's start. `start` is taken: it says where in a recording a segment begins."""

Start = datetime | date | None
"""A recording's start. It is a date alone if the time of day is unknown."""

_START_COLUMN = re.compile(
    r"(recording|rec|session|local|clock)*(recorded|started|start|begin|began|date|day|time|utc)"
    r"(recording|recorded|started|start|date|day|time|stamp|clock|local|utc|at|of|on|yy|mm|dd|hh|ss)*"
)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (9, 4, 3)}
_MONTH = "|".join(_MONTHS)
_YEARS = range(1970, 2100)

# Each form has three groups: the day, the month and the year, in some order.
_DATES = (
    r"(\d{4})[-_./ 年] ?(\d\d?)[-_./ 月] ?(\d\d?)(?!\d)日?",
    r"(\d\d?)[-_./ ] ?(\d\d?)[-_./ ] ?(\d{4}|\d\d)(?!\d)",
    rf"(\d{{4}}|\d\d?)(?:st|nd|rd|th)?[-_./ ]*({_MONTH})[-_./, ]*(\d{{4}}|\d\d?)(?!\d)",
    rf"(?<![a-z])({_MONTH})[-_./ ]*(\d\d?)(?:st|nd|rd|th)?[-_./, ]+(\d{{4}}|\d\d)(?!\d)",
    r"(\d{4})(\d\d)(\d\d)",
    r"(\d\d)(\d\d)(\d{4})",
    r"(\d\d)(\d\d)(\d\d)(?!\d)",
)
_TIME = (
    r"(?P<hour>\d\d(?=\d\d)|\d\d?(?=[-_.:h]\d\d| ?[ap]\.?m))"
    r"(?:(?P<mark>[-_.:h]?)(?P<minute>[0-5]\d)(?:(?:(?P=mark)|m)(?P<second>[0-5]\d)(?:[._,]?\d{3}|[.,]\d+)?)?)?(?!\d)"
    r"(?:[ _-]?(?P<half>[ap])\.?m(?![a-z])\.?)?"
    r"(?: ?(?P<utc>z|utc|gmt)(?![a-z]))?"
    # After a time without colons, a hyphen more likely leads to the recording's end or its number.
    r"(?P<offset>(?: ?\+|(?:(?<=:\d\d)|(?<=\.\d{3})|(?<=utc|gmt)) ?-)\d\d(?::?\d\d)?)?"
)
_DATES_AND_TIMES = [re.compile(rf"(?<!\d)(?=(?P<text>{form}(?:[-_./, t(]*(?:at )?{_TIME})?)(?!\d))") for form in _DATES]

_INFANT_ID = re.compile(r"(?<![a-z])(baby|infant|child|subject|sub|participant|patient)[ _-]?\d[^\W_]*", re.IGNORECASE)
_ONE_WORD = re.compile(r"[^\W_]+([ _-]\d+)?")
_NO_ONES_NAME = re.compile(
    r"(rec|record|recording|aud|audio|voice|memo|sound|vid|video|img|pxl|mov|ptt|zoom|tascam|file|track|take|clip"
    r"|session|day|night|home|cry|crying|baby)[ _-]?\d*"
)


class Clock(NamedTuple):
    """What `--date-order` and `--timezone` say about the starts."""

    order: DateOrder | None = None
    zone: ZoneInfo | None = None

    @classmethod
    def of(cls, order: DateOrder | None, timezone: str | None) -> Self:
        """Check the options. The zone's name may be in any letter case."""
        if order not in (None, *get_args(DateOrder)):
            raise unknown_name_error("--date-order", str(order), get_args(DateOrder))
        if not timezone:
            return cls(order)
        zones = {casefold(zone): zone for zone in available_timezones()}
        if casefold(timezone) not in zones:
            raise InputError(f"Unknown time zone '{timezone}'. Give --timezone a name such as Europe/Paris.")
        return cls(order, ZoneInfo(zones[casefold(timezone)]))


class _Written(NamedTuple):
    """A date as it is written in a cell or a name, with any time, and the start that each order makes of it."""

    text: str
    readings: dict[DateOrder, date]

    @property
    def form(self) -> str:
        """What dates from one source have in common: whether they begin with a long number, and their separator."""
        return re.sub(r"[^\W_]+", "", re.sub(r"^\d{4}", "#", self.text))[:2]


def gather_start_columns(clips: pd.DataFrame) -> tuple[pd.Series, list[str]]:
    """Return each row's start as it is written, or "", and the columns that it is from.

    A date and a time may stand in one column or in two.
    """
    names = [name for name in clips if _START_COLUMN.fullmatch(bare_name(name)) and clips[name].any()]
    names.sort(key=lambda name: (name != STARTED, not re.search("start|beg", name)))
    cells = clips[names].map(lambda cell: "" if is_blank(cell) else casefold(cell))
    days = cells.map(lambda cell: cell.removesuffix(" 00:00:00"))  # a spreadsheet gives a date alone that time
    dates = [name for name in names if any(map(_find_dates, cells[name]))]
    with_times = [name for name in dates if any(map(_has_time, days[name]))]
    times = [name for name in names if name not in dates and _holds_clock_times(clips, name, bool(dates))]
    unreadable = [name for name in names if name not in times and re.search("date|stamp|started", name)]

    used = with_times[:1] or (dates or unreadable)[:1] + times[:1]
    if not used:
        return pd.Series("", clips.index, str), []

    written = cells[used[0]]
    if len(used) == 2:
        written = days[used[0]] + " " + cells[used[1]].str.replace(r"^(\d{3})$", r"0\1", regex=True)
    elif not with_times and used[0].endswith(("date", "day")):
        written = days[used[0]]
    if any("utc" in name for name in used):
        written = written.str.replace(r"(:\d\d)$", r"\1z", regex=True)
    return written.str.strip(), used


def read_starts(recordings: pd.DataFrame, clock: Clock) -> tuple[list[Start], list[str]]:
    """Return each recording's start, from its cell in `started` or else from its name, and notes on any problems."""
    cells = recordings[STARTED]
    found = list(map(_find_start, cells, _drop_numbering(list(recordings["path"]))))
    orders_by_form = _infer_orders([written[0] for written in found if len(written) == 1])

    starts: list[Start] = []
    problems: dict[str, list[str]] = defaultdict(list)
    for path, cell, written in zip(recordings["path"], cells, found, strict=True):
        start = None
        problem = ""
        if len(written) > 1:
            problem = f"Several dates are in the name of {{}}, so the start is unknown. Give a manifest `{STARTED}`."
        elif written:
            start, problem = _choose_reading(written[0], clock.order, orders_by_form[written[0].form])
        elif cell:
            problem = "The start of {} can't be read. Write it as 2026-03-02 09:30."
        if problem:
            problems[problem].append(f"'{cell}' for {path.name}" if cell else path.name)
        starts.append(_in_zone(start, clock.zone))

    notes = [
        problem.format(f"{count_noun(len(names), 'recording')} ({abbreviate(names)})")
        for problem, names in problems.items()
    ]
    if not clock.zone and any(isinstance(start, datetime) and start.tzname() == "UTC" for start in starts):
        notes.append("Some starts are in UTC, and so are their days. For the home's clock, add --timezone ZONE.")
    return starts, notes


def find_subject_in_name(name: str) -> str:
    """Return the infant in a name such as `baby3_2026-03-02_0930.wav`. It is "" if there is no date, or any doubt."""
    dates = _find_in_name(Path(name))
    if len(dates) != 1:
        return ""
    before, *after = re.split(re.escape(dates[0].text), Path(name).as_posix(), maxsplit=1, flags=re.IGNORECASE)
    folders, _, prefix = before.rpartition("/")
    word = prefix.strip(" _-.")
    infant = _INFANT_ID.search(" ".join([prefix, "/", *after]))
    if not infant and after and _ONE_WORD.fullmatch(word) and not _NO_ONES_NAME.fullmatch(casefold(word)):
        return word
    infant = infant or _INFANT_ID.fullmatch(Path(folders).name)
    return infant[0] if infant else ""


def _holds_clock_times(clips: pd.DataFrame, name: str, has_dates: bool) -> bool:
    """Return whether a column holds times of day, and not the starts of segments or days' numbers."""
    cells = clips[name][~clips[name].map(is_blank)]
    segments = find_segment_columns(clips.columns)
    if segments and segments.start.name == name:
        is_clock = cells.map(casefold).str.fullmatch(r"\d\d?:\d\d(:\d\d)?( ?[ap]m)?")
        return bool(has_dates and is_clock.all() and clips.groupby("clip")[name].nunique().max() == 1)
    has_clock_times = cells.str.fullmatch(r"\d\d?[:.h]\d\d.*|\d{3,4}|\d\d? ?[aApP]\.?[mM]\.?").any()
    return bool(re.search("time|clock|start|beg", name) and has_clock_times)


def _drop_numbering(paths: list[Path]) -> list[Path]:
    """Take 0001, 0002 and so on from the ends of names that differ in nothing else. These are no times of day."""
    series: dict[Path, set[int]] = defaultdict(set)
    unnumbered = [path.with_name(re.sub(r"(?<=[^\d.])\d{4}(?=\.\w+$)", "", path.name)) for path in paths]
    for path, rest in zip(paths, unnumbered, strict=True):
        if path != rest:
            series[rest].add(int(path.stem[-4:]))
    numbered = {rest for rest, numbers in series.items() if {1, 2} <= numbers and max(numbers) < 100}
    return [rest if rest in numbered else path for path, rest in zip(paths, unnumbered, strict=True)]


def _find_start(cell: str, path: Path) -> list[_Written]:
    """Return the dates in a recording's cell, or else in its name. The name may give what the cell lacks."""
    in_name = _find_in_name(path)
    in_cell = _find_in_cell(cell)
    if not cell:
        return in_name
    if len(in_name) != 1 or _has_time(cell):
        return in_cell
    if not in_cell and not re.fullmatch(_TIME, cell):
        return []
    if not in_cell:
        return in_name if _has_time(in_name[0].text) else _find_in_cell(f"{in_name[0].text} {cell}")

    days = set(in_cell[0].readings.values())
    same_day = {order: start for order, start in in_name[0].readings.items() if _day_of(start) in days}
    return [in_name[0]._replace(readings=same_day)] if same_day else in_cell


def _find_in_cell(cell: str) -> list[_Written]:
    """Return the date that ends a cell. A weekday may stand before it, but no time or zone is passed over."""
    return [found for found in _find_dates(cell) if re.fullmatch(rf"\D*{re.escape(found.text)}\)?", cell)]


def _find_in_name(path: Path) -> list[_Written]:
    """Return the dates in a file's name. A folder's date counts only with a time, as in `2026-03-02/0930.wav`."""
    in_stem = _find_dates(casefold(path.stem), in_name=True)
    with_folder = _find_dates(casefold(f"{path.parent.name}/{path.stem}"), in_name=True)
    return in_stem or [found for found in with_folder if "/" in found.text]


def _find_dates(text: str, in_name: bool = False) -> list[_Written]:
    """Return the dates in a text that are written most fully. A whole year counts first, and then a time."""
    by_fullness: dict[tuple[bool, bool], dict[str, _Written]] = defaultdict(dict)
    for pattern in _DATES_AND_TIMES:
        for match in pattern.finditer(text):
            parts = match.groups()[1:4]
            fullness = (any(len(part) == 4 and part.isdecimal() for part in parts), bool(match["hour"]))
            readings = dict(_read_in_each_order(parts, match))
            if readings and (any(fullness) or not in_name):  # in a name, three small numbers may be anything
                written = by_fullness[fullness].setdefault(match["text"], _Written(match["text"], {}))
                written.readings.update(readings)
    return list(by_fullness[max(by_fullness)].values()) if by_fullness else []


def _read_in_each_order(parts: tuple[str, ...], match: re.Match[str]) -> Iterator[tuple[DateOrder, date]]:
    for order in get_args(DateOrder):
        day, month, year = (parts[order.index(letter)] for letter in "dmy")
        with suppress(ValueError):
            start = date(int(year) + 2000 if len(year) == 2 else int(year), _MONTHS.get(month) or int(month), int(day))
            if start.year in _YEARS:
                yield order, datetime.combine(start, _read_time(match)) if match["hour"] else start


def _read_time(match: re.Match[str]) -> time:
    hour = int(match["hour"])
    if match["half"] and hour <= 12:
        hour = hour % 12 + (12 if match["half"] == "p" else 0)
    zone = (match["offset"] or "").strip() or ("Z" if match["utc"] else "")
    return time.fromisoformat(f"{hour:02}:{match['minute'] or '00'}:{match['second'] or '00'}{zone}")


def _infer_orders(dates: list[_Written]) -> dict[str, set[DateOrder]]:
    """Return, for each form, the orders that fit all of its dates. One 25-02-2026 settles 03-02-2026."""
    orders: dict[str, set[DateOrder]] = defaultdict(lambda: set(get_args(DateOrder)))
    for written in dates:
        orders[written.form] &= set(written.readings)
    return orders


def _choose_reading(written: _Written, asked: DateOrder | None, fitting: set[DateOrder]) -> tuple[Start, str]:
    """Return the start, and any note on it, in which `{}` stands for the recordings."""
    starts = set(written.readings.values())
    if len(starts) == 1:
        return starts.pop(), ""
    if asked in written.readings:
        return written.readings[asked], ""
    if len(fitting) == 1 and not asked:
        (order,) = fitting
        return written.readings[order], f"The date of {{}} was read as --date-order {order}, like the others."
    choices = " or ".join(written.readings)
    advice = f"Add --date-order {choices}, or write it as 2026-03-02."
    return None, "The date of {} is ambiguous, and was not used. " + advice


def _has_time(text: str) -> bool:
    return any(isinstance(start, datetime) for found in _find_dates(text) for start in found.readings.values())


def _day_of(start: date) -> date:
    return start.date() if isinstance(start, datetime) else start


def _in_zone(start: Start, zone: ZoneInfo | None) -> Start:
    if not zone or not isinstance(start, datetime):
        return start
    return start.astimezone(zone) if start.tzinfo else start.replace(tzinfo=zone)
