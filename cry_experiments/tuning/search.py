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
_SETTINGS_CHANGED_AT_ONCE = 3


@dataclass(frozen=True)
class Search:
    start: Model
    """The first trial, and the source of every setting that isn't searched."""
    space: dict[str, BaseDistribution]
    grid: list[Point]
    starts: list[Point] = field(default_factory=list)
    """The trials that follow the first. A search that has them stays near its best trials, and prunes on epochs."""

    @classmethod
    def of(cls, start: Model, config: Config) -> Self:
        held = normalise_keys(dict.fromkeys(config.fixed_settings), start.settings)
        if config.grid:
            return cls._of_grid(start, config.grid, held)
        declared = {**start.get_search_space(), **normalise_keys(config.search_space, start.settings)}
        space = {
            name: _distribution(start, name, values)
            for name, values in declared.items()
            if name not in held and values != "fixed"
        }
        if not space:
            raise InputError(
                f"There is nothing to tune in {start.short_name}. Give it a `search_space`, as in a --config file."
            )
        points = [
            _within(space, start.changed(point).with_recipe().flat_settings(space)) for point in start.starting_points
        ]
        return cls(start, space, [], _distinct(points))

    @classmethod
    def _of_grid(cls, start: Model, grid: Mapping[str, list[Any]] | list[Point], held: Collection[str]) -> Self:
        if isinstance(grid, Mapping):
            grid = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        names = list(dict.fromkeys(name for point in grid for name in normalise_keys(point, start.settings)))
        if not names:
            raise InputError("The grid is empty. Give each of its settings at least one value.")
        free = [
            {name: value for name, value in normalise_keys(point, start.settings).items() if name not in held}
            for point in grid
        ]
        points = _distinct([start.changed(point).flat_settings(names) for point in free])
        space = {name: CategoricalDistribution(list(dict.fromkeys(point[name] for point in points))) for name in names}
        return cls(start, dict(space), points)

    @property
    def starting_point(self) -> Point:
        return self.start.flat_settings(self.space)

    def as_described(self, described: Mapping[str, str], config: Config) -> Self:
        """Gives the search that `describe` gave these texts for, but for what the config itself says."""
        given, now = normalise_keys(config.settings, self.start.settings), self.describe()
        settings = {
            name: described[key]
            for name in self.start.settings
            if name not in given and described.get(key := f"setting {name}", now[key]) != now[key]
        }
        space = {name: _declared(described.get(f"search space of {name}")) for name in self.start.settings}
        own = normalise_keys(config.search_space, self.start.settings)
        search = self.of(self.start.changed(settings), config.model_copy(update={"search_space": space | own}))
        return replace(search, starts=[])

    @property
    def first_points(self) -> list[Point]:
        """The trials that no sampler chooses. Where the start lies outside the space, Optuna can't be told of it."""
        return self.grid or [_within(self.space, self.starting_point), *self.starts]

    def held_near(self, point: Point, random: np.random.Generator) -> Point:
        """Give the settings that a neighbour of this point shares with it: all but a few, drawn at random."""
        free = random.permutation(list(self.space))[:_SETTINGS_CHANGED_AT_ONCE]
        return _within(self.space, {name: value for name, value in point.items() if name not in free})

    def describe_space(self) -> dict[str, str]:
        return {name: _describe(values) for name, values in self.space.items()}

    def describe(self) -> dict[str, str]:
        """Flat, so that the difference between two searches can be named."""
        fixed = {f"setting {name}": str(value) for name, value in self.start.model_dump().items()}
        searched = {f"search space of {name}": text for name, text in self.describe_space().items()}
        return fixed | searched | ({"grid": str(self.grid)} if self.grid else {})


def _distinct(points: list[Point]) -> list[Point]:
    return list({str(point): point for point in points}.values())


def _within(space: Mapping[str, BaseDistribution], point: Point) -> Point:
    return {name: value for name, value in point.items() if _holds(space[name], value)}


def _distribution(start: Model, name: str, values: object) -> BaseDistribution:
    def typed(value: object) -> Any:
        return start.changed({name: value}).flat_settings([name])[name]

    try:
        if isinstance(values, list):
            return CategoricalDistribution([typed(value) for value in values])
        if not isinstance(values, Range | Mapping):
            raise InputError("give a list of choices, or {low: ..., high: ..., log: true}, or `fixed`.")
        span = values if isinstance(values, Range) else Range.parse(values)
        low, high = typed(span.low), typed(span.high)
        kind = IntDistribution if isinstance(low, int) and isinstance(high, int) else FloatDistribution
        return kind(low, high, log=span.log)
    except (ValueError, TypeError) as error:
        raise InputError(f"The search space of {name}: {error}") from error


def _holds(distribution: Any, value: object) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    return isinstance(value, int | float) and distribution.low <= value <= distribution.high


def _declared(text: str | None) -> object:
    """Undoes `_describe`."""
    if text and (span := re.fullmatch(r"(\S+) to ([^\s,]+)(, logarithmic)?", text)):
        return {"low": span[1], "high": span[2], "log": bool(span[3])}
    return text.split(" | ") if text else "fixed"


def _describe(distribution: Any) -> str:
    if isinstance(distribution, CategoricalDistribution):
        return " | ".join(map(str, distribution.choices))
    return f"{distribution.low} to {distribution.high}{', logarithmic' if distribution.log else ''}"
