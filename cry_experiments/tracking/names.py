"""How tags, metrics and params are named in MLflow. Each field of `RunTags` is a tag, after the prefix `cry.`."""

import re
from collections.abc import Mapping

from cry_experiments.reports.run_record import RunTags
from feature_store.runtime.files import short_digest

_TAG_PREFIX = "cry."
_REFUSED_IN_KEYS = re.compile(r"[^\w.\- ]|^\.+$")
_MAX_NAME_LENGTH = 200


def tag_name(field: str) -> str:
    """Return the name in MLflow of one of this project's tags."""
    return _TAG_PREFIX + field


def as_mlflow_tags(tags: RunTags) -> dict[str, str]:
    """Return the tags that were set, as text under their names in MLflow."""
    texts = {}
    for field, value in tags.model_dump(exclude_unset=True, exclude_none=True).items():
        texts[tag_name(field)] = str(value).lower() if isinstance(value, bool) else str(value)
    return texts


def from_mlflow_tags(tags: Mapping[str, str]) -> RunTags:
    """Return this project's tags among those of a run, as typed values."""
    fields = {name.removeprefix(_TAG_PREFIX): value for name, value in tags.items() if name.startswith(_TAG_PREFIX)}
    return RunTags.model_validate(fields)


def as_query(tags: RunTags) -> str:
    """Return MLflow's filter for the runs that have the tags that were set."""
    return " and ".join(f"tags.`{name}` = '{value}'" for name, value in as_mlflow_tags(tags).items())


def safe_key(key: str) -> str:
    """Return a key of the form `measure/class` as MLflow accepts it, whatever the class is called.

    A name that had to change gets a digest, so that two classes never share a key.
    """
    measure, slash, name = key.partition("/")
    safe_name = _REFUSED_IN_KEYS.sub("_", name)[:_MAX_NAME_LENGTH]
    if safe_name != name:
        safe_name += f"-{short_digest(name)[:4]}"
    return measure + slash + safe_name
