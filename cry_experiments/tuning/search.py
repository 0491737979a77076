"""What a sweep searches: the model's own space as a config file changes it, or a grid."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from cry_experiments.config import Config, normalise_keys
from cry_experiments.models.base import Model, Range
from feature_store.errors import InputError

Point = dict[str, Any]
"""A value for each of some settings, by name."""

# How the keys of a search's description begin. Studies store them.
SETTING_KEY = "setting "
_SPACE_KEY = "search space of "

_SETTINGS_CHANGED_AT_ONCE = 3


@dataclass(frozen=True)
class Search:
    """The settings that a sweep varies, and the trials that it begins with."""

    start: Model
    """The first trial, and the source of every setting that isn't searched."""
    space: dict[str, BaseDistribution]
    grid: list[Point]
    """All trials of a grid search. It is empty if a sampler chooses them."""
    starts: list[Point] = field(default_factory=list)
    """The trials that follow the first. A search that has them stays near its best trials, and prunes on epochs."""

    @classmethod
    def of(cls, start: Model, config: Config) -> Self:
        """Return the search that a config asks for, around the model `start`."""
        fixed = normalise_keys(dict.fromkeys(config.fixed_settings), start.settings)
        if config.grid:
            return cls._from_grid(start, config.grid, fixed)

        declared = {**start.get_search_space(), **normalise_keys(config.search_space, start.settings)}
        space = {}
        for name, values in declared.items():
            if name not in fixed and values != "fixed":
                space[name] = _make_distribution(start, name, values)
        if not space:
            raise InputError(
                f"There is nothing to tune in {start.short_name}. Give it a `search_space`, as in a --config file."
            )

        starts = []
        for point in start.starting_points:
            settings = start.changed(point).with_recipe().flat_settings(space)
            starts.append(_keep_within(space, settings))
        return cls(start, space, grid=[], starts=_drop_repeats(starts))

    @classmethod
    def _from_grid(cls, start: Model, grid: Mapping[str, list[Any]] | list[Point], fixed: Collection[str]) -> Self:
        if isinstance(grid, Mapping):
            grid = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        grid = [normalise_keys(point, start.settings) for point in grid]
        names = list(dict.fromkeys(name for point in grid for name in point))
        if not names:
            raise InputError("The grid is empty. Give each of its settings at least one value.")

        points = []
        for point in grid:
            changes = {name: value for name, value in point.items() if name not in fixed}
            points.append(start.changed(changes).flat_settings(names))
        points = _drop_repeats(points)

        space: dict[str, BaseDistribution] = {}
        for name in names:
            space[name] = CategoricalDistribution(list(dict.fromkeys(point[name] for point in points)))
        return cls(start, space, points)

    @property
    def default_point(self) -> Point:
        """The values that `start` has for the searched settings, even those that lie outside the space."""
        return self.start.flat_settings(self.space)

    @property
    def first_points(self) -> list[Point]:
        """The trials that no sampler chooses. Where `start` lies outside the space, Optuna can't be told of it."""
        return self.grid or [_keep_within(self.space, self.default_point), *self.starts]

    def choose_settings_to_keep(self, point: Point, random: np.random.Generator) -> Point:
        """Return the settings that a neighbour of this point shares with it: all but a few, drawn at random."""
        changed = random.permutation(list(self.space))[:_SETTINGS_CHANGED_AT_ONCE]
        return _keep_within(self.space, {name: value for name, value in point.items() if name not in changed})

    def describe_space(self) -> dict[str, str]:
        """Return the range or the choices of each searched setting, as text."""
        return {name: _format_distribution(distribution) for name, distribution in self.space.items()}

    def describe(self) -> dict[str, str]:
        """Return the search as a study stores it: flat, so that the difference between two searches can be named."""
        description = {SETTING_KEY + name: str(value) for name, value in self.start.model_dump().items()}
        description |= {_SPACE_KEY + name: text for name, text in self.describe_space().items()}
        if self.grid:
            description["grid"] = str(self.grid)
        return description


def restore_old_search(search: Search, stored: Mapping[str, str], config: Config) -> Search:
    """Return the search that a study of format 1 or 2 began with, but for what the config itself says.

    Those studies began with other defaults, and `stored`, their description, is the only record of them. A search of
    the current format is never read back from text.
    """
    start = search.start
    given = normalise_keys(config.settings, start.settings)
    current = search.describe()
    old_settings = {}
    old_space = {}
    for name in start.settings:
        key = SETTING_KEY + name
        if name not in given and key in stored and stored[key] != current[key]:
            old_settings[name] = stored[key]
        old_space[name] = _read_old_distribution(stored.get(_SPACE_KEY + name))

    space = old_space | normalise_keys(config.search_space, start.settings)
    restored = Search.of(start.changed(old_settings), config.model_copy(update={"search_space": space}))
    return replace(restored, starts=[])


def _read_old_distribution(text: str | None) -> object:
    """Return a stored range or list of choices in the form in which a config file declares it."""
    if not text:
        return "fixed"
    match = re.fullmatch(r"(\S+) to ([^\s,]+)(, logarithmic)?", text)
    if match:
        return {"low": match[1], "high": match[2], "log": bool(match[3])}
    return text.split(" | ")


def _make_distribution(start: Model, name: str, declared: object) -> BaseDistribution:
    def validate(value: object) -> Any:
        """Return a value in the setting's own type. The model refuses one that it can't take."""
        return start.changed({name: value}).flat_settings([name])[name]

    try:
        if isinstance(declared, list):
            return CategoricalDistribution([validate(value) for value in declared])
        if isinstance(declared, Mapping):
            declared = Range.parse(declared)
        if not isinstance(declared, Range):
            raise InputError("give a list of choices, or {low: ..., high: ..., log: true}, or `fixed`.")
        low = validate(declared.low)
        high = validate(declared.high)
        if isinstance(low, int) and isinstance(high, int):
            return IntDistribution(low, high, log=declared.log)
        return FloatDistribution(low, high, log=declared.log)
    except (ValueError, TypeError) as error:
        raise InputError(f"The search space of {name}: {error}") from error


def _format_distribution(distribution: Any) -> str:
    if isinstance(distribution, CategoricalDistribution):
        return " | ".join(map(str, distribution.choices))
    text = f"{distribution.low} to {distribution.high}"
    return f"{text}, logarithmic" if distribution.log else text


def _keep_within(space: Mapping[str, BaseDistribution], point: Point) -> Point:
    """Return those settings of a point whose values lie in the space."""
    return {name: value for name, value in point.items() if _contains(space[name], value)}


def _contains(distribution: Any, value: object) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    return isinstance(value, int | float) and distribution.low <= value <= distribution.high


def _drop_repeats(points: list[Point]) -> list[Point]:
    return list({str(point): point for point in points}.values())
