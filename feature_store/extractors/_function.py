"""The user's function from samples to values, as an extractor."""

import dis
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any, Self

import joblib
import numpy as np

from feature_store.errors import InputError, UnusableAudioError
from feature_store.extractors import Extractor
from feature_store.runtime import user_code
from feature_store.runtime.files import short_digest

_GROWING, _LOADS = ("append", "extend"), ("LOAD_GLOBAL", "LOAD_DEREF")


class FunctionExtractor(Extractor):
    """Calls `function(samples)` or `function(samples, rate)`, which gives numbers, or a dictionary of them."""

    def __init__(self, function: Callable[..., Any], name: str, spelling: str | None = None) -> None:
        if not callable(function):
            raise InputError(f"--features {name} is no function. Give one that takes a clip's samples.")
        self._function, self._digest = function, short_digest(list(_behaviour(function, set(), own=True)))
        self._spelling = spelling or f"{name}@{self._digest}"
        self.name = re.sub(r"\W", "", re.split(r"[:.]", name)[-1])

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Self:
        named = function.func if isinstance(function, partial) else function
        module = sys.modules.get(named.__module__)
        place = "" if getattr(module, "__package__", "") else getattr(module, "__file__", "")
        name = getattr(named, "__qualname__", type(named).__name__)
        return cls(function, f"{place or named.__module__}:{name}")._given()

    @classmethod
    def named(cls, spelling: str) -> Self:
        """From `file.py:function`, which may end in `@` and the digest that the function must have."""
        if spelling in user_code.GIVEN:
            return user_code.GIVEN[spelling]
        name = re.sub(r"@[0-9a-f]{16}$", "", spelling)
        extractor = cls(user_code.import_object(name), user_code.make_absolute(name))
        if name != spelling and not spelling.endswith(extractor._digest):
            raise InputError(
                f"{name} is no longer the function that it was, or this is another version of Python. "
                "Put it back as it was, or train again with the new one."
            )
        return extractor._given()

    def _given(self) -> Self:
        user_code.GIVEN[self.spelling] = self
        return self

    @property
    def spelling(self) -> str:
        return self._spelling

    @property
    def settings(self) -> Mapping[str, str | int]:
        return {"function": self._digest, "sample_rate": self.sample_rate}

    def feature_names(self) -> list[str]:
        return self._names

    @cached_property
    def _names(self) -> list[str]:
        """Asks the function about a second of a generated voice."""
        phase = 2 * np.pi * np.cumsum(np.linspace(380, 460, self.sample_rate)) / self.sample_rate
        voice = (
            0.1 * np.sin(phase) + 0.05 * np.sin(2 * phase) + 0.001 * np.random.default_rng(0).normal(size=len(phase))
        )
        return list(self._values(voice.astype(np.float32)))

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        values = self._values(samples)
        if values.keys() != set(self._names):
            raise InputError(
                f"{self.name} gave {len(self._names)} values for one clip and {len(values)} for another, or other "
                "names. It must give the same for every clip: sum up any frames, by their mean say."
            )
        return np.array([values[name] for name in self._names], np.float32)

    def extract(self, samples: np.ndarray) -> np.ndarray:
        values = self(samples)
        if not np.isfinite(values).any():
            raise UnusableAudioError(f"unmeasurable: {self.name} gave no values for it")
        return np.where(np.isfinite(values), values, np.float32("nan"))

    def _values(self, samples: np.ndarray) -> dict[str, float]:
        try:
            parameters = inspect.signature(self._function).parameters.values()
            needed = [own for own in parameters if own.default is own.empty and own.kind < own.VAR_POSITIONAL]
            found = self._function(*(samples.copy(), self.sample_rate)[: max(len(needed), 1)])
            if hasattr(found, "items"):
                return {str(name): float(value) for name, value in found.items()}
            return {f"{self.name}_{place}": float(value) for place, value in enumerate(np.ravel(found))}
        except Exception as error:
            raise InputError(
                f"Your function {self.name} failed ({type(error).__name__}: {error}). It is given a clip's samples "
                f"at {self.sample_rate:,} Hz, and must give numbers, or a dictionary of them."
            ) from error


def _behaviour(value: Any, seen: set[int], own: bool = False) -> Iterator[str]:
    """Describes what decides a function's values: its code, and the user's functions and values that it refers to."""
    if id(value) in seen:
        return
    if not own and isinstance(value, ModuleType | FunctionType | type) and (version := _library_version(value)):
        yield f"{value.__name__} {version}"
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names}"
        for constant in value.co_consts:
            yield from _behaviour(constant, seen)
    else:
        parts = _parts(value)
        seen |= {id(value)} if isinstance(value, ModuleType | FunctionType | type) else set()
        for part in parts or ():
            yield from _behaviour(part, seen)
        if parts is None:
            try:
                yield joblib.hash(sorted(map(repr, value)) if isinstance(value, set | frozenset) else value)
            except Exception:  # an open file or a lock, say
                yield type(value).__name__


def _parts(value: Any) -> list[Any] | None:
    """Gives what a piece of the user's code is made of, and None for plain data."""
    if isinstance(value, FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        scope = value.__globals__ | {name: cell.cell_contents for name, cell in cells}
        used = [scope[name] for name in sorted(_names_read(value.__code__) & scope.keys())]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *used]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, ModuleType | type):
        return [own for name, own in vars(value).items() if name == "__call__" or not name.startswith("__")]
    if inspect.ismethod(value):
        return [value.__self__]
    if isinstance(value, dict | list | tuple):
        return [len(value), *(value.items() if isinstance(value, dict) else value)]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    return [type(value), vars(value)] if hasattr(value, "__dict__") and not _library_version(type(value)) else None


def _names_read(code: CodeType) -> set[str]:
    """A name that the code assigns or appends to holds its state, such as a count of calls, and no setting."""
    steps = list(dis.get_instructions(code))
    state = {own.argval for own in steps if own.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    state |= {
        own.argval
        for own, following in pairwise(steps)
        if following.argrepr.endswith(_GROWING) and own.opname in _LOADS
    }
    inner = (_names_read(own) for own in code.co_consts if isinstance(own, CodeType))
    return {*code.co_names, *code.co_freevars}.union(*inner) - state


def _library_version(value: Any) -> str | None:
    """Gives None for the user's own code, which is neither Python's nor in an installed package."""
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    package = sys.modules.get(name.partition(".")[0])
    if name.partition(".")[0] in sys.stdlib_module_names and name != "__main__":
        return "Python"
    is_installed = re.search(r"(site|dist)-packages", getattr(package, "__file__", "") or "") and name != "__main__"
    return str(getattr(package, "__version__", "installed")) if is_installed else None
