import shlex

import pytest
from typer.main import get_command

from cry_experiments.api import COMMANDS
from cry_experiments.cli.commands import GROUPS, app

NAMES = [function.__name__.replace("_", " ") for function in COMMANDS]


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
    listed = [line.split()[0] for heading in GROUPS for line in sections[heading].splitlines() if line[2] != " "]
    assert sorted(listed) == sorted({name.split()[0] for name in NAMES})


@pytest.mark.parametrize("command", [*NAMES, "store"])
def test_every_command_has_one_example_that_parses(command, capsys):
    _, example = help_of(command, capsys).split("Example:\n")
    program, *words = shlex.split(example.splitlines()[0])
    name, left_over = parsed(words)
    assert program == "cry"
    assert name.startswith(command)
    assert left_over == []
