import inspect
import shlex
from importlib import metadata

import pytest
from typer.main import get_command

import cry_experiments as cry
from cry_experiments.api.functions import HEADINGS
from cry_experiments.cli.commands import COMMANDS, make_app
from feature_store.errors import InputError
from scripts import reference

app = make_app()
NAMES = [function.name.replace("_", " ") for function in COMMANDS]


def parsed(words):
    """Gives the command's name, and the words that are none of its own options. It runs nothing."""
    command, names = get_command(app), []
    while hasattr(command, "commands"):
        names.append(words[len(names)])
        command = command.commands[names[-1]]
    return " ".join(names), command.make_context(names[-1], words[len(names) :]).args


def help_of(command, capsys):
    app([*command.split(), "--help"], prog_name="cry", standalone_mode=False)
    return capsys.readouterr().out


def test_every_command_is_listed_once_under_what_it_is_for(capsys):
    sections = dict(section.partition(":\n")[::2] for section in help_of("", capsys).split("\n\n"))
    listed = [line.split()[0] for heading in HEADINGS for line in sections[heading].splitlines() if line[2] != " "]
    assert sorted(listed) == sorted({name.split()[0] for name in NAMES})
    assert list(sections)[-2] == "Rerun a published method"
    assert listed[-3:] == ["select", "pairwise", "reproduce"]


@pytest.mark.parametrize("command", [*NAMES, "store"])
def test_every_command_has_one_example_that_parses(command, capsys):
    _, example = help_of(command, capsys).split("Example:\n")
    program, *words = shlex.split(example.splitlines()[0])
    name, left_over = parsed(words)
    assert program == "cry"
    assert name.startswith(command)
    assert left_over == []


def test_version_is_that_of_the_installed_package(capsys):
    app(["--version"], standalone_mode=False)
    assert capsys.readouterr().out == f"cry-experiments {metadata.version('cry-experiments')}\n"


def test_version_of_a_copy_that_is_not_installed_is_a_message(monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda _: metadata.distribution("not-installed"))
    with pytest.raises(InputError, match="not installed"):
        app(["--version"], standalone_mode=False)


def test_the_options_of_train_stand_in_groups_with_the_everyday_ones_first(capsys):
    text = help_of("train", capsys)
    assert text.index("Everyday options:") < text.index("--data PATH") < text.index("The corpus:")
    assert text.index("Augmentation:") < text.index("--copies N") < text.index("Folds and the test part:")


@pytest.mark.parametrize("name", [name for name in cry.__all__ if name != "show_progress"])
def test_help_in_python_explains_each_parameter(name):
    function = getattr(cry, name)
    assert [key for key in inspect.signature(function).parameters if f"    {key}: " not in function.__doc__] == []


def test_the_stub_is_current():
    assert reference.STUB.read_text(encoding="utf-8") == reference.format_stub(), "Run `make reference`."
