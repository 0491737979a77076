"""Reads label files, and chooses the tier that marks the cries.

Praat's TextGrids are parsed by praatio, ELAN's files by pympi, and plain text by `text_files`.
"""

import re
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from cry_experiments.common.text import abbreviate, casefold, clean_text, read_text
from cry_experiments.data.marks import CRY, PRAAT_SILENCE, Mark, Tier, is_aclew_code, name_key, with_aclew_code
from cry_experiments.data.marks.text_files import parse_text_tiers
from feature_store.audio import Span, declared_seconds
from feature_store.errors import InputError

SUFFIXES = (".txt", ".textgrid", ".eaf", ".rttm", ".cha", ".csv", ".tsv", ".table")
COLUMN = "label_file"
"""The column of a manifest that names label files which lie elsewhere."""
KEY_CHILD = "KCHI"
"""What voice-type classifiers call the infant who wears the recorder."""

_USUAL_TIERS = ("cry|cries|crying", "labels?|class|reason|annotation", "kchi", "chi|chn|child|infant|baby")
"""Patterns for the name of the infant's tier, in order of preference."""
_OTHER_VOICES = "mot|fat|fem|mal|och|speech|[fm]a[n0-9]|mother|father|parent|adult|nurse|doctor|caregiver"

_LENGTH_TOLERANCE = 0.1
_PRAAT_DOMAIN = re.compile(r'"TextGrid"\s+(?:xmin *= *)?([-+.\de]+)\s+(?:xmax *= *)?([-+.\de]+)', re.IGNORECASE)
_PRAAT_ODD_NUMBER = re.compile(r"^(\w+ *= *)?(-[\d.]+|-?[\d.]+e[-+]?\d+)$", re.IGNORECASE | re.MULTILINE)
_PRAAT_TIER_COUNT = re.compile(r"<exists>\n\D*(\d+)")
_PRAAT_ENTRY_COUNT = re.compile(r'"(?:Interval|Text)Tier"\n.*\n.*\n.*\n\D*(\d+)')
_ELAN_SCHEMA = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"


class MissingTierError(InputError):
    """A label file lacks the tier that was asked for."""


def read_marks(
    path: Path,
    tier: str | None = None,
    audio: Path | None = None,
    notes: list[str] | None = None,
    needs_header: bool = False,
) -> list[Mark] | None:
    """Return the marks on the named tier, or else on the infant's. Return None for a text file that holds notes.

    Their times count from the start of the `audio`. How the file was read is added to the `notes`. With `needs_header`,
    a table without one counts as notes.
    """
    notes = [] if notes is None else notes
    match path.suffix.lower():
        case ".textgrid":
            tiers = _read_textgrid(path, read_text(path, notes), audio)
        case ".eaf":
            tiers = _read_eaf(path, audio)
        case _:
            parsed = parse_text_tiers(path, read_text(path, notes), needs_header)
            if parsed is None:
                return None
            tiers = _keep_one_recording(path, parsed, audio, notes)
    tiers = _apply_aclew_codes(tiers)

    name = choose_tier(str(path), tiers, tier)
    chosen = [candidate for candidate in tiers if candidate.name == name]
    if not chosen:
        return []
    if len(chosen) > 1:
        raise InputError(f"{path} has several tiers called '{name}'. Give each its own name.")
    if chosen[0].problem:
        raise InputError(f"{path}: the tier '{name}' {chosen[0].problem}, or choose another with --tier.")
    if name == KEY_CHILD and path.suffix.lower() == ".rttm":
        notes.append(f"{KEY_CHILD} marks all of an infant's sounds. In training, --segment cries keeps only its cries.")
    return chosen[0].marks


def choose_tier(source: str, tiers: list[Tier], asked: str | None) -> str | None:
    """Return the name of the tier that marks the cries, or None if nothing is marked.

    `source` names the file in messages, and `asked` is the value of `--tier`.
    """
    names = [tier.name for tier in tiers]
    if names == [""]:
        return ""

    if asked:
        found = [name for name in names if name == asked] or _match_names(names, re.escape(name_key(asked)))
        if not found:
            offered = abbreviate(names, 20)
            raise MissingTierError(f"{source} has no tier '{asked}'. Choose one of {offered} with --tier.")
    else:
        found = _guess_cry_tiers(tiers)
        if found == _match_names(found, _OTHER_VOICES):  # an export leaves out the tier of an infant who was quiet
            return None

    if len(set(found)) > 1:
        raise InputError(f"{source} has the tiers {abbreviate(found, 20)}. Say which marks the cries, with --tier.")
    return found[0]


def format_audacity_labels(spans: list[Span]) -> str:
    """Return the text of an Audacity label file that marks each span as a cry."""
    return "".join(f"{start:.6f}\t{end:.6f}\t{CRY}\n" for start, end in spans)


def _guess_cry_tiers(tiers: list[Tier]) -> list[str]:
    """Return the names of the tiers that have a usual name, or else of all that mark anything."""
    for pattern in _USUAL_TIERS:
        if found := _match_names([tier.name for tier in tiers], pattern):
            return found
    return [tier.name for tier in tiers if tier.problem or not all(mark.is_pause for mark in tier.marks)]


def _match_names(names: Iterable[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name_key(name))]


def _keep_one_recording(path: Path, tiers: list[Tier], audio: Path | None, notes: list[str]) -> list[Tier]:
    """Return the tiers with the marks of this audio alone, if the file marks several recordings."""
    recordings = {mark.recording for tier in tiers for mark in tier.marks}
    if audio and len(recordings - {""}) > 1:
        if "" in recordings:
            raise InputError(f"{path} marks several recordings, and some lines name none. Name one on each line.")
        recordings = {name for name in recordings if _names_audio(name, audio)}
        if casefold(path.name).startswith(casefold(audio.stem) + "."):
            notes.append(f"{path.name} marks other recordings too. They get those marks if their `{COLUMN}` names it.")
    return [
        tier._replace(marks=[mark._replace(recording="") for mark in tier.marks if mark.recording in recordings])
        for tier in tiers
    ]


def _names_audio(name: str, audio: Path) -> bool:
    written = PureWindowsPath(name)  # which takes either slash
    return casefold(audio.stem) in (casefold(written.name), casefold(written.stem))


def _apply_aclew_codes(tiers: list[Tier]) -> list[Tier]:
    """Give the codes on a tier such as `vcm@CHI` their meaning, there and on the speaker's own tier."""
    coded_tiers = {
        name_key(tier.name): [with_aclew_code(mark) for mark in tier.marks]
        for tier in tiers
        if name_key(tier.name).startswith("vcm@") and any(is_aclew_code(mark.text) for mark in tier.marks)
    }
    applied = []
    for tier in tiers:
        codes = {mark.span: mark for mark in coded_tiers.get(f"vcm@{name_key(tier.name)}", [])}
        marks = [codes.get(mark.span, mark) for mark in tier.marks]
        applied.append(tier._replace(marks=coded_tiers.get(name_key(tier.name), marks)))
    return applied


def _read_textgrid(path: Path, text: str, audio: Path | None) -> list[Tier]:
    """Return each tier with those of its intervals that have a text. A point tier has none."""
    from praatio.utilities import errors, textgrid_io

    domain = _PRAAT_DOMAIN.search(text)
    text = _tidy_textgrid(text)
    unreadable = InputError(f"{path} is cut off, or is no TextGrid. In Praat, use 'Save as text file'.")
    try:
        tiers = textgrid_io.parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]
        # praatio returns the start of a file that is cut off, without a word.
        found_counts = [len(tiers), *(len(tier["entries"]) for tier in tiers)]
        declared_counts = map(int, _PRAAT_TIER_COUNT.findall(text) + _PRAAT_ENTRY_COUNT.findall(text))
        if any(found < declared for found, declared in zip(found_counts, declared_counts, strict=True)):
            raise unreadable
        intervals = [(tier["name"], tier["entries"] if tier["class"] == "IntervalTier" else []) for tier in tiers]
        shift = _find_textgrid_shift(path, Span(*map(float, domain.groups())), audio) if domain and audio else 0
        return [_praat_tier(name, entries, shift) for name, entries in intervals]
    except InputError:
        raise
    except (errors.PraatioException, ValueError, LookupError, AttributeError) as error:
        raise unreadable from error


def _find_textgrid_shift(path: Path, domain: Span, audio: Path) -> float:
    """Return the time in a TextGrid at which its audio starts.

    A part that Praat extracts may keep its times, while its sound file starts at 0. The two are then equally long.
    A TextGrid that lies within a longer recording marks a part of it.
    """
    if domain.start == 0:
        return 0
    seconds = declared_seconds(audio)
    misfit_if_shifted = abs(domain.end - domain.start - seconds)
    is_extract = misfit_if_shifted < min(_LENGTH_TOLERANCE, abs(domain.end - seconds))
    if is_extract and domain.start > 0:
        return domain.start
    if not seconds or (not is_extract and domain.end < seconds + _LENGTH_TOLERANCE):
        return 0
    raise InputError(
        f"{path} runs from {domain.start:g} to {domain.end:g} s, and {audio.name} from 0 to {seconds:.2f} s. "
        "In Praat, use 'Modify times' to shift it to the recording's times."
    )


def _tidy_textgrid(text: str) -> str:
    """Rewrite what Praat reads but praatio can't: it refuses exponents, loses minus signs and counts header lines."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    text = "\n".join(["", *lines, ""])
    text = re.sub(r"(?m)^time(?= *=)", "number", text.replace("\nitem[", "\nitem ["))
    return _PRAAT_ODD_NUMBER.sub(lambda match: f"{match[1] or ''}{max(0, float(match[2])):.6f}", text)


def _praat_tier(name: str, intervals: list[tuple[str, str, str]], shift: float) -> Tier:
    marks = [
        Mark(Span(round(float(start) - shift, 3), round(float(end) - shift, 3)), clean_text(text))
        for start, end, text in intervals
    ]
    return Tier(name, [mark for mark in marks if casefold(mark.text) not in PRAAT_SILENCE])


def _read_eaf(path: Path, audio: Path | None) -> list[Tier]:
    """Return each tier with all its annotations: in ELAN, one without a text was still made on purpose."""
    from pympi.Elan import Eaf, parse_eaf

    document = Eaf()
    document.remove_tier("default")
    document.adocument[_ELAN_SCHEMA] = ""  # pympi fails on a file that names no schema
    try:
        parse_eaf(str(path), document, suppress_version_warning=True)
        for aligned, _, attributes, _ in document.tiers.values():
            if aligned:  # or pympi looks past this tier for the times of those that depend on it, and fails
                attributes.pop("PARENT_REF", None)
        by_tier = {name: document.get_annotation_data_for_tier(name) for name in document.get_tier_names()}
        origins = {
            unquote(media.get("MEDIA_URL", "")): int(media.get("TIME_ORIGIN") or 0)
            for media in document.media_descriptors
        }
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    except Exception as error:  # pympi raises plain ones
        raise InputError(f"{path} is cut off, or is no ELAN file. Open it in ELAN, and save it again.") from error
    origin = _find_time_origin(path, origins, audio)
    return [_elan_tier(name, [entry[:3] for entry in annotations], origin) for name, annotations in by_tier.items()]


def _find_time_origin(path: Path, origins: dict[str, int], audio: Path | None) -> int:
    """Return the millisecond of the audio that is ELAN's time 0. `origins` has that of each linked file, by its URL."""
    urls = list(origins)
    if audio:
        same_stem = [url for url in urls if _names_audio(url, audio)]
        urls = [url for url in same_stem if url.lower().endswith(audio.suffix.lower())] or same_stem or urls
    found = {origins[url] for url in urls}
    if len(found) > 1:
        names = abbreviate(PureWindowsPath(url).name for url in urls)
        raise InputError(f"{path} links {names} with different offsets. In ELAN, link the recording under its name.")
    return found.pop() if found else 0


def _elan_tier(name: str, annotations: list[tuple[int | None, int | None, str]], origin: int) -> Tier:
    marks = [
        Mark(Span(max(start + origin, 0) / 1000, max(end + origin, 0) / 1000), clean_text(text))
        for start, end, text in annotations
        if start is not None and end is not None
    ]
    problem = "has annotations without times. Align them in ELAN" if len(marks) < len(annotations) else ""
    return Tier(name, sorted(marks), problem)
