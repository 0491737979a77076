"""How the command line takes each parameter of the public functions."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import typer

from feature_store.errors import InputError


def _argument(kind: Any, description: str) -> Any:
    return Annotated[kind, typer.Argument(help=description, show_default=False)]


def _flag(name: str, description: str) -> Any:
    return Annotated[bool, typer.Option(name, help=description)]


def _option(kind: type, description: str, metavar: str | None = None) -> Any:
    return Annotated[kind | None, typer.Option(help=description, metavar=metavar, show_default=False)]


PARAMETERS = {
    "data": _option(
        str, "A folder, a manifest, a feature table, `pain`, `donateacry` or `demo` (the default).", "PATH"
    ),
    "features": _option(
        str,
        "compare13, compare16, egemaps, prosody, mfcc, logmel, file.py:function, or an encoder: whisper, wav2vec2, "
        "hubert or wavlm, with :NAME_OR_FOLDER for other weights. Default: the model's.",
        "A,B",
    ),
    "label": _option(str, "The column to predict. Default: label.", "COLUMN"),
    "label_pattern": _option(str, "Its first group is the label in a file's name; with a /, in its path.", "REGEX"),
    "hear": _option(
        str, "cries cuts the quiet short; recording keeps it. Default: cries, if the corpus is of cries.", "WHAT"
    ),
    "level": _option(str, "normalise (the default) brings clips to one level; keep leaves their volume.", "HOW"),
    "augment": _option(
        str,
        "Altered copies to train on: all (the default, but for models of frames), none, or some of "
        "noise, voices, reverberation, microphone, bandwidth and codec.",
        "A,B",
    ),
    "copies": _option(int, "How many altered copies each clip gets. Default: 4, or 1 in auto.", "N"),
    "noise": _option(str, "Your own recordings of noise or voices, for the altered copies.", "FOLDER"),
    "stress": _flag("--stress", "Also score the held-out clips in noise, in a room, at 8 kHz and over a phone."),
    "stress_noise": _option(str, "Your own recordings, for one more condition of --stress.", "FOLDER"),
    "minutes": Annotated[float, typer.Option(help="The time limit. The same command resumes the search.", metavar="N")],
    "confounds": _option(str, "More columns that describe the recording, and must not give the label away.", "A,B"),
    "log_columns": _option(str, "Columns to log with the predictions although they may identify someone.", "A,B"),
    "use_columns": _option(str, "Columns of a feature table to use although they would be left out.", "A,B*"),
    "ignore_columns": _option(str, "Columns of a feature table to leave out.", "A,B*"),
    "classes": _option(str, "Keep only these classes.", "A,B"),
    "subject_pattern": _option(str, "Its first group is the subject in a file's name; with a /, in its path.", "REGEX"),
    "segment": _option(str, "cries: find them; given: the corpus's own segments; none: whole files.", "HOW"),
    "window": _option(float, "Cut recordings into windows of this length.", "SECONDS"),
    "hop": _option(float, "From one window's start to the next. Default: a window's length.", "SECONDS"),
    "tier": _option(str, "The tier of a TextGrid or an ELAN file that marks the cries. Default: the infant's.", "NAME"),
    "split": _option(str, "subject (the default), or clip, which lets one infant be on both sides.", "BY"),
    "group": _option(str, "Hold out whole values of this column, such as site, device or family.", "COLUMN"),
    "folds": _option(str, "Default: 5. With 1, only the first of them is scored. loo leaves one subject out.", "K"),
    "task": _option(str, "classification or regression. Default: regression if the labels are many numbers.", "KIND"),
    "positive": _option(str, "The class that is screened for.", "CLASS"),
    "sensitivity": _option(float, "Set the threshold so that this share of the positive class is found.", "SHARE"),
    "specificity": _option(float, "Set the threshold so that this share of the others is cleared.", "SHARE"),
    "prevalence": _option(float, "The share of the positive class in your population.", "SHARE"),
    "permutations": _option(int, "Refit so many times on permuted labels, for a p-value.", "N"),
    "width": _option(float, "The width of the 95% interval that you are aiming for. Default: 0.1.", "W"),
    "by": _option(str, "Columns of the manifest, for whose subgroups to give scores.", "A,B"),
    "by_subject": _flag("--by-subject", "Give one answer for each subject, from all of its recordings."),
    "detector": _option(str, "A cry detector that `cry segment --fit` made: its run's id, or its file.", "RUN"),
    "fit": _flag("--fit", "Fit the detector further to the recordings' marks, and log it as a run."),
    "any_sound": _flag("--any-sound", "Give a class even where no cry is found."),
    "cries": _flag("--cries", "List the single cries of a long recording, and not its episodes."),
    "test_size": _option(float, "The share of subjects to hold out as a test part.", "F"),
    "select": _option(str, "Inside each fold: anova, correlation, infogain, cfs, ps, ps_mcgp or none.", "METHOD"),
    "preset": _option(str, "A named recipe for the model.", "NAME"),
    "config": _option(str, "A YAML file of options and settings, such as a run's config.yaml.", "FILE"),
    "settings": Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="A model setting, such as epochs=50. `--epochs 50` does the same."
        ),
    ],
    "from_model": _option(str, "A stored network to train further.", "URI"),
    "seed": _option(int, "Default: 0. It doesn't change the folds.", "N"),
    "jobs": _option(int, "Processes to use. Default: all cores.", "N"),
    "cluster": _option(str, "A Dask scheduler whose workers do the work, such as tcp://HOST:8786.", "ADDRESS"),
    "device": _option(str, "auto (the default), cpu, cuda, cuda:N or mps.", "NAME"),
    "experiment": _option(str, "The MLflow experiment.", "NAME"),
    "trials": Annotated[int | None, typer.Option(min=1, help="The study's total. Default: 30, or a whole grid.")],
    "study": _option(str, "Its name, to resume it by. Default: MODEL-CORPUS.", "NAME"),
    "timeout": Annotated[float | None, typer.Option(min=0, help="Start no trial after this many seconds.")],
    "models": _option(str, "Default: the four classic classifiers and linear_svc.", "A,B"),
    "selectors": _option(str, "Default: all of them.", "A,B"),
    "name": _option(str, "Default: cry-classifier, or cry-demo for synthetic data.", "NAME"),
    "out": _option(Path, "A new folder for the files that are written.", "FOLDER"),
    "port": Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="Default: the first free one from 5000, or for `app` from 8000."),
    ],
    "host": _option(str, "Default: 127.0.0.1. An address that other machines reach needs CRY_APP_PASSWORD.", "ADDRESS"),
    "follow": _flag("--follow", "Wait until a version has the URI's alias, and change when another gets it."),
    "force": _flag("--force", "Make it the champion whatever its scores, or replace a file that exists."),
    "distinct_subjects": _flag(
        "--distinct-subjects",
        "Each id is another infant, although it has one recording or, in `evaluate`, a training subject's id.",
    ),
    "one_recording_each": _flag("--one-recording-each", "Each id is another infant, although it has one recording."),
    "pictures": Annotated[bool, typer.Option(" /--no-pictures", help="Draw no spectrograms.", show_default=False)],
    "csv": _flag("--csv", "Print CSV."),
    "json": _flag("--json", "Print the result as JSON."),
    "model": _argument(
        str | None,
        "tabnet, mlp, cnn, patternnet, linear_svc, logistic, rbf_svc, kernel_ridge, random_forest, boosting, knn, "
        "naive_bayes, tree, random_subspace, majority, gmm_ubm, ivector or fisher_vector; or your own estimator, as "
        "file.py:name.",
    ),
    "model_uri": _argument(str, "Such as models:/cry-classifier@champion, or a folder that `export` wrote."),
    "source": _argument(str, "A model's URI, a folder that `export` wrote, or a run's id. Default: the champion."),
    "folder": _argument(Path, "A new folder."),
    "paths": _argument(list[Path], "Audio files, folders or manifests; tables, for a model trained on one."),
    "path": _argument(Path, "A .parquet or .csv file."),
    "runs": _argument(
        list[str] | None, "Run ids, or the four characters in their names. Without them, `compare` takes all runs."
    ),
    "run_id": _argument(str | None, "The run's id. Without one, `register` takes the best run."),
}


def refuse_misspelt_options(extra: list[str], options: Iterable[str]) -> None:
    for key in (word[2:].partition("=")[0] for word in extra if word.startswith("--")):
        if nearest := get_close_matches(key.replace("-", "_"), list(options), n=1, cutoff=0.8):
            raise InputError(f"Unknown option or setting '{key}'. Did you mean --{nearest[0].replace('_', '-')}?")


def parse_settings(assignments: list[str], extra: list[str]) -> dict[str, str]:
    """From `--set a=1`, and from `--a 1`, which is how `mlflow run -P a=1` arrives."""
    assignments = [part for text in assignments for part in re.split(r"[\s,]+(?=\w+=)", text.strip())]
    words = iter(extra)
    for word in words:
        if not word.startswith("--"):
            raise InputError(f"Unexpected argument '{word}'. See --help for the options.")
        assignments.append(word[2:] if "=" in word else f"{word[2:]}={next(words, '')}")
    for assignment in assignments:
        if "=" not in assignment:
            raise InputError(f"--set {assignment}: write it as KEY=VALUE, such as epochs=50.")
    return {key.strip(): value.strip() for key, _, value in (assignment.partition("=") for assignment in assignments)}
