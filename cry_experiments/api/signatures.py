"""Completes a public function's signature and docstring from the declarations in `options.py`."""

import inspect
import textwrap
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cache, reduce, wraps
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from cry_experiments.options import GROUPS, Option, option_names
from feature_store.errors import InputError, unknown_name_error

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Parameter:
    """One parameter of a public function, which is also an option or an argument of its command.

    Attributes:
        signature: Its name, kind, type and default, as `inspect.signature` shows them to a caller.
        option: Its help.
        types: The types that its value may have once it is validated, without None.
        default: Its value if it isn't given. That of a shared option isn't in the signature, as a config file may
            override it.
        heading: The heading of a shared option's group. A function's own parameters have none.
    """

    signature: inspect.Parameter
    option: Option
    types: tuple[Any, ...]
    default: Any
    heading: str | None = None

    @property
    def name(self) -> str:
        return self.signature.name

    @property
    def is_positional(self) -> bool:
        return self.signature.kind != inspect.Parameter.KEYWORD_ONLY

    @property
    def is_argument(self) -> bool:
        """Whether the command line takes it by position, and not after a name."""
        return self.is_positional and self.option.metavar is None

    @property
    def is_variadic(self) -> bool:
        return self.signature.kind == inspect.Parameter.VAR_POSITIONAL

    @property
    def is_flag(self) -> bool:
        return self.types == (bool,)

    @property
    def flag(self) -> str:
        """Its name on the command line, such as `--test-size`."""
        return self.option.flag or "--" + self.name.replace("_", "-")

    @property
    def default_text(self) -> str | None:
        """Its default in words, if it has one that is worth saying."""
        if self.option.default:
            return self.option.default
        if isinstance(self.default, str):
            return f"`{self.default}`"
        if isinstance(self.default, int | float) and not self.is_flag:
            return str(self.default)
        return None

    @property
    def help(self) -> str:
        if self.default_text is None:
            return self.option.help
        return f"{self.option.help} Default: {self.default_text}."


@dataclass(frozen=True)
class PublicFunction:
    """A function of the package's interface, with what the command line says of it.

    Attributes:
        call: The function as users call it.
        description: Its docstring, up to the sections that concern Python alone.
        heading: Where `cry --help` lists it. A function with no heading is no command.
        example: The arguments of an example on the command line.
    """

    call: Callable[..., Any]
    description: str
    parameters: list[Parameter] = field(repr=False)
    heading: str | None
    example: str

    @property
    def name(self) -> str:
        return self.call.__name__


PUBLIC_FUNCTIONS: list[PublicFunction] = []


def public(
    *shared: type | str, without: Collection[str] = (), heading: str | None = None, example: str = ""
) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]:
    """Make a function public, and let its `**options` stand for some of the options in `options.py`.

    The function refuses any other keyword. Its own parameters need an `Option` in their `Annotated` types.

    Args:
        shared: Groups of options, and the names of single options.
        without: Options of those groups that the function doesn't take.
        heading: Where `cry --help` lists it as a command.
        example: The arguments of an example on the command line.
    """

    def decorate(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        parameters = _list_parameters(function, shared, without)
        names = [parameter.name for parameter in parameters]

        @wraps(function)
        def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
            _refuse_unknown_options(kwargs, names)
            return function(*args, **kwargs)

        signature = inspect.signature(function).replace(parameters=[parameter.signature for parameter in parameters])
        call.__signature__ = signature  # type: ignore[attr-defined]

        description, marker, python_sections = (inspect.getdoc(function) or "").partition("\nReturns:\n")
        call.__doc__ = f"{description}{_format_args_section(parameters)}{marker}{python_sections}"
        PUBLIC_FUNCTIONS.append(PublicFunction(call, description.strip(), parameters, heading, example))
        return call

    return decorate


@cache
def shared_parameters() -> dict[str, Parameter]:
    """Return every option of `options.py` as a parameter, by name."""
    parameters = {}
    for group in GROUPS:
        heading = (group.__doc__ or "").partition(".")[0]
        for name, hint in group.__annotations__.items():
            types, option = _read_hint(hint)
            signature = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=bool)
            if types != (bool,):
                accepted = option.accepts or reduce(or_, types)
                signature = signature.replace(default=None, annotation=accepted | None)
            parameters[name] = Parameter(signature, option, types, getattr(group, name), heading)
    return parameters


def format_type(hint: Any) -> str:
    """Return a type as one would write it, such as `str | Sequence[str] | None`."""
    origin = get_origin(hint)
    arguments = get_args(hint)
    if origin in (Union, UnionType):
        return " | ".join(format_type(argument) for argument in arguments)
    if origin is Literal:
        return "Literal[" + ", ".join(f'"{argument}"' for argument in arguments) + "]"
    if origin is not None:
        return f"{origin.__name__}[{', '.join(format_type(argument) for argument in arguments)}]"
    if isinstance(hint, ForwardRef):
        return hint.__forward_arg__
    if isinstance(hint, str):
        return hint
    if hint is NoneType:
        return "None"
    if hint is Ellipsis:
        return "..."
    return hint.__name__


def _list_parameters(
    function: Callable[..., Any], shared: Collection[type | str], without: Collection[str]
) -> list[Parameter]:
    """Return the function's own parameters, and then the shared options that it takes."""
    parameters = {}
    for name, declared in inspect.signature(function).parameters.items():
        if declared.kind != inspect.Parameter.VAR_KEYWORD:
            types, option = _read_hint(declared.annotation)
            signature = declared.replace(annotation=get_args(declared.annotation)[0])
            parameters[name] = Parameter(signature, option, types, declared.default)

    wanted = set()
    for group_or_name in shared:
        wanted.update([group_or_name] if isinstance(group_or_name, str) else option_names(group_or_name))
    if undeclared := wanted.union(without) - shared_parameters().keys():
        raise TypeError(f"{function.__name__} names options that options.py doesn't declare: {undeclared}")

    for name, parameter in shared_parameters().items():
        if name in wanted and name not in without:
            parameters.setdefault(name, parameter)
    return list(parameters.values())


def _read_hint(hint: Any) -> tuple[tuple[Any, ...], Option]:
    """Return the types that an `Annotated` hint allows, without None or their limits, and its `Option`."""
    declared, *metadata = get_args(hint)
    (option,) = [note for note in metadata if isinstance(note, Option)]

    alternatives = get_args(declared) if get_origin(declared) in (Union, UnionType) else (declared,)
    types = []
    for alternative in alternatives:
        if get_origin(alternative) is Annotated:
            types.append(get_args(alternative)[0])
        elif alternative is not NoneType:
            types.append(alternative)
    return tuple(types), option


def _refuse_unknown_options(given: Collection[str], names: Collection[str]) -> None:
    for name in given:
        if name not in names:
            hint = " A model's own go in settings={...}." if "settings" in names else ""
            raise InputError(f"{unknown_name_error('option', name, names)}{hint}")


def _format_args_section(parameters: Collection[Parameter]) -> str:
    if not parameters:
        return ""
    return "\nArgs:\n" + "".join(_format_arg(parameter) for parameter in parameters)


@cache
def _format_arg(parameter: Parameter) -> str:
    return (
        textwrap.fill(f"{parameter.name}: {parameter.help}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
        + "\n"
    )
