"""The names of `RunTags` in MLflow: each field's, after a prefix."""

import re
from collections.abc import Mapping

from cry_experiments.reports.run_record import RunTags
from feature_store.runtime.files import short_digest

_PREFIX = "cry."


def tag_name(field: str) -> str:
    return _PREFIX + field


def as_mlflow_tags(tags: RunTags) -> dict[str, str]:
    """Gives those that were set, as text."""
    given = tags.model_dump(exclude_unset=True, exclude_none=True)
    return {
        tag_name(field): str(value).lower() if isinstance(value, bool) else str(value) for field, value in given.items()
    }


def from_mlflow_tags(tags: Mapping[str, str]) -> RunTags:
    ours = {name.removeprefix(_PREFIX): value for name, value in tags.items() if name.startswith(_PREFIX)}
    return RunTags.model_validate(ours)


def as_query(tags: RunTags) -> str:
    """Gives MLflow's filter for the runs that have those tags that were set."""
    return " and ".join(f"tags.`{name}` = '{value}'" for name, value in as_mlflow_tags(tags).items())


_REFUSED = re.compile(r"[^\w.\- ]|^\.+$")
_LONGEST = 200


def safe_key(key: str) -> str:
    """`measure/class`. A name that had to change gets a digest, so that two classes never share a key."""
    measure, slash, name = key.partition("/")
    safe = _REFUSED.sub("_", name)[:_LONGEST]
    return measure + slash + (safe if safe == name else f"{safe}-{short_digest(name)[:4]}")
