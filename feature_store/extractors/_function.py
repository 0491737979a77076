"""The user's function from samples to values, as an extractor.

The store must notice when the function is edited. So its settings hold a digest of the function's code, and of the
user's other functions and values that it refers to. Stored models hold that digest too, so its recipe must not change.
"""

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

_APPENDING_METHODS = ("append", "extend")
_LOAD_OPCODES = ("LOAD_GLOBAL", "LOAD_DEREF")
_STORE_OPCODES = ("STORE_GLOBAL", "STORE_DEREF")


class FunctionExtractor(Extractor):
    """Calls `function(samples)` or `function(samples, rate)`, which returns numbers, or a dictionary of them."""

    def __init__(self, function: Callable[..., Any], name: str, spelling: str | None = None) -> None:
        if not callable(function):
            raise InputError(f"--features {name} is no function. Give one that takes a clip's samples.")
        self._function = function
        self._digest = short_digest(list(_describe_code(function, set(), is_root=True)))
        self._spelling = spelling or f"{name}@{self._digest}"
        last_word = re.split(r"[:.]", name)[-1]
        self.name = re.sub(r"\W", "", last_word)

    @classmethod
    def from_function(cls, function: Callable[..., Any]) -> Self:
        """Wrap a function that was passed from Python, and name it after its module or its file."""
        inner = function.func if isinstance(function, partial) else function
        module = sys.modules.get(inner.__module__)
        if getattr(module, "__package__", ""):
            place = inner.__module__
        else:
            place = getattr(module, "__file__", "") or inner.__module__
        name = getattr(inner, "__qualname__", type(inner).__name__)

        extractor = cls(function, f"{place}:{name}")
        user_code.GIVEN[extractor.spelling] = extractor
        return extractor

    @classmethod
    def from_spelling(cls, spelling: str) -> Self:
        """Load `file.py:function`, which may end in `@` and the digest that the function must have."""
        if spelling in user_code.GIVEN:
            return user_code.GIVEN[spelling]

        name = re.sub(r"@[0-9a-f]{16}$", "", spelling)
        extractor = cls(user_code.import_object(name), user_code.make_absolute(name))
        if name != spelling and not spelling.endswith(extractor._digest):
            raise InputError(
                f"{name} is no longer the function that it was, or this is another version of Python. "
                "Put it back as it was, or train again with the new one."
            )
        user_code.GIVEN[extractor.spelling] = extractor
        return extractor

    @property
    def spelling(self) -> str:
        return self._spelling

    @property
    def settings(self) -> Mapping[str, str | int]:
        return {"function": self._digest, "sample_rate": self.sample_rate}

    def feature_names(self) -> list[str]:
        return self._names

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        values = self._call_function(samples)
        if values.keys() != set(self._names):
            raise InputError(
                f"{self.name} gave {len(self._names)} values for one clip and {len(values)} for another, or other "
                "names. It must give the same for every clip: sum up any frames, by their mean say."
            )
        return np.array([values[name] for name in self._names], np.float32)

    def extract(self, samples: np.ndarray) -> np.ndarray:
        """Return a clip's features, with NaN for any infinity. Raises UnusableAudioError if none is finite."""
        values = self(samples)
        if not np.isfinite(values).any():
            raise UnusableAudioError(f"unmeasurable: {self.name} gave no values for it")
        return np.where(np.isfinite(values), values, np.float32("nan"))

    @cached_property
    def _names(self) -> list[str]:
        """The names of the function's values, found by calling it on a second of a generated voice."""
        phase = 2 * np.pi * np.cumsum(np.linspace(380, 460, self.sample_rate)) / self.sample_rate
        noise = np.random.default_rng(0).normal(size=len(phase))
        voice = 0.1 * np.sin(phase) + 0.05 * np.sin(2 * phase) + 0.001 * noise
        return list(self._call_function(voice.astype(np.float32)))

    def _call_function(self, samples: np.ndarray) -> dict[str, float]:
        try:
            if _count_required_arguments(self._function) >= 2:
                result = self._function(samples.copy(), self.sample_rate)
            else:
                result = self._function(samples.copy())

            if hasattr(result, "items"):
                return {str(name): float(value) for name, value in result.items()}
            return {f"{self.name}_{index}": float(value) for index, value in enumerate(np.ravel(result))}
        except Exception as error:
            raise InputError(
                f"Your function {self.name} failed ({type(error).__name__}: {error}). It is given a clip's samples "
                f"at {self.sample_rate:,} Hz, and must give numbers, or a dictionary of them."
            ) from error


def _count_required_arguments(function: Callable[..., Any]) -> int:
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = inspect.signature(function).parameters.values()
    return sum(parameter.default is parameter.empty and parameter.kind in positional for parameter in parameters)


def _describe_code(value: Any, seen: set[int], is_root: bool = False) -> Iterator[str]:
    """Yield strings that change whenever a function's code does, or the user's functions and values that it uses.

    A library's code is described by its name and version alone, unless it is the function itself (`is_root`).
    """
    if id(value) in seen:
        return

    is_definition = isinstance(value, ModuleType | FunctionType | type)
    if is_definition and not is_root:
        version = _library_version(value)
        if version:
            yield f"{value.__name__} {version}"
            return

    if isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names}"
        for constant in value.co_consts:
            yield from _describe_code(constant, seen)
        return

    components = _list_components(value)
    if is_definition:
        seen.add(id(value))
    if components is None:
        yield _digest_data(value)
    else:
        for component in components:
            yield from _describe_code(component, seen)


def _digest_data(value: Any) -> str:
    try:
        if isinstance(value, set | frozenset):
            return joblib.hash(sorted(map(repr, value)))
        return joblib.hash(value)
    except Exception:  # an open file or a lock, say
        return type(value).__name__


def _list_components(value: Any) -> list[Any] | None:
    """Return what a piece of the user's code is made of, or None for plain data."""
    if isinstance(value, FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        scope = value.__globals__ | {name: cell.cell_contents for name, cell in cells}
        used = [scope[name] for name in sorted(_find_names_read(value.__code__) & scope.keys())]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *used]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, ModuleType | type):
        return [member for name, member in vars(value).items() if name == "__call__" or not name.startswith("__")]
    if inspect.ismethod(value):
        return [value.__self__]
    if isinstance(value, dict):
        return [len(value), *value.items()]
    if isinstance(value, list | tuple):
        return [len(value), *value]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if hasattr(value, "__dict__") and not _library_version(type(value)):
        return [type(value), vars(value)]
    return None


def _find_names_read(code: CodeType) -> set[str]:
    """Return the outside names that the code reads.

    A name that it assigns or appends to is left out: that holds its state, such as a count of calls, and no setting.
    """
    names = {*code.co_names, *code.co_freevars}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _find_names_read(constant)

    instructions = list(dis.get_instructions(code))
    state = {instruction.argval for instruction in instructions if instruction.opname in _STORE_OPCODES}
    for instruction, following in pairwise(instructions):
        if instruction.opname in _LOAD_OPCODES and following.argrepr.endswith(_APPENDING_METHODS):
            state.add(instruction.argval)
    return names - state


def _library_version(value: Any) -> str | None:
    """Return the version of the library that defines a module, class or function, or None if the user wrote it."""
    module_name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    if module_name == "__main__":
        return None

    package_name = module_name.partition(".")[0]
    if package_name in sys.stdlib_module_names:
        return "Python"

    package = sys.modules.get(package_name)
    path = getattr(package, "__file__", "") or ""
    if re.search(r"(site|dist)-packages", path):
        return str(getattr(package, "__version__", "installed"))
    return None
