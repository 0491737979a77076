"""`cry app`: a page to drop a cry into, to listen to a run's errors on, or to label what `cry segment` found.

An exported folder is served without MLflow, so `tracking` is imported only inside the functions that need it.
"""

import re
import socket
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.progress import warn
from cry_experiments.common.text import count_noun
from cry_experiments.config import Config
from cry_experiments.data.feature_spec import TABLE, FeatureSpec
from cry_experiments.options import CorpusOptions, Names, SegmentationOptions, option_names
from cry_experiments.reports.terminal import print_summary
from cry_experiments.web.exported_folder import find_surrounding_folder
from cry_experiments.web.playback import RunErrors
from cry_experiments.web.server import Site, bind_socket, serve
from cry_experiments.web.uploads import PageModel
from cry_experiments.workflows.resources import make_feature_spec, make_workers
from cry_experiments.workflows.run_ids import is_run_id, resolve_model
from cry_experiments.workflows.stored_models import open_card, open_pipeline
from feature_store.errors import InputError

if TYPE_CHECKING:
    from cry_experiments.tracking.history import PastRun
    from cry_experiments.tracking.registry import AliasedVersion

_CHAMPION = "models:/cry-classifier@champion"
_SECONDS_BETWEEN_ATTEMPTS = 60


def app(
    source: str | None, data: Any, host: str | None, port: int | None, follow: bool, classes: Names, sample: int | None
) -> int:
    """Serve the page for a model's URI, a run's id or a folder of `export` or `segment`, until it is stopped."""
    if source is None:
        exported = None if follow else find_surrounding_folder()
        source = str(exported or _CHAMPION)
    folder = Path(source).expanduser().absolute()
    is_labelling = (folder / "episodes.csv").is_file() or (folder / "cries.csv").is_file()
    if (classes or sample) and not is_labelling:
        raise InputError("--classes and --sample are for labelling. Give a folder that `cry segment` wrote.")
    is_run = is_run_id(source)
    if data is not None and not is_run:
        raise InputError("--data says where a run's corpus is now. Give a run's id, or leave it out.")

    with bind_socket(host, port) as listening:
        if follow:
            follower = _AliasFollower(source)
            site = Site(refresh=follower)
            follower(site)
        elif is_labelling:
            return _serve_labelling(folder, classes, sample, listening)
        elif is_run:
            site = site_of_run(source, data)
        else:
            site = Site(_open_warm_model(resolve_model(source)))
        serve(site, listening)
    return 0


def _serve_labelling(folder: Path, classes: Names, sample: int | None, listening: socket.socket) -> int:
    """Serve the labelling page, and print its figures before and afterwards."""
    from cry_experiments.data.labelled_folder import read_versioned_json  # a model's page reads no corpus
    from cry_experiments.web.labelling import Labelling
    from cry_experiments.workflows.segment import DESCRIPTION_FILE, FORMAT_VERSION

    if missing := [name for name in ("episodes.csv", "recordings.csv") if not (folder / name).is_file()]:
        raise InputError(
            f"{folder} has no {missing[0]}. Give it to `cry segment`, and label the folder that that writes."
        )
    read_versioned_json(folder / DESCRIPTION_FILE, FORMAT_VERSION)
    labelling = Labelling.open(folder, classes, sample)
    print_summary(labelling.summarise())
    serve(Site(page="labelling.html", routes=labelling.routes), listening)
    print_summary(labelling.summarise())
    return 0


def site_of_run(run_id: str, data: Any) -> Site:
    """Return a site with a run's errors, and with its model if it has one. `data` is for a corpus that has moved."""
    from cry_experiments.tracking.history import find_scored_run
    from cry_experiments.tracking.results import rebuild_report

    run = find_scored_run(run_id)
    if run.params.get("features") == TABLE:
        raise InputError(f"Run {run.id} was scored on a table, so it has no audio to listen to. See `cry report`.")
    # A corpus that has moved may lack the columns that were only checked or logged.
    corpus_options = set(option_names(CorpusOptions, SegmentationOptions)) - {"confounds", "log_columns"}
    options = {name: value for name, value in run.options.items() if name in corpus_options}
    if data is not None:
        options["data"] = data
    config = Config.parse(options)

    # Only the audio's digests are wanted. They come with the model's features, which are stored, or with cheap ones.
    if run.tags.model_id:
        uri = f"models:/{run.tags.model_id}"
        model = PageModel(open_pipeline(uri), open_card(uri))
        spec = model.pipeline.spec
    else:
        model = None
        spec = replace(make_feature_spec(config), features="mfcc", hear="recording")
    spec = replace(spec, segmentation=config.segmentation)
    clips = _find_unchanged_clips(run, config, spec, model)

    report = rebuild_report(run)
    errors = RunErrors.of(run.name, report.sentence, report.assessment, clips, spec.cry_finder)
    missing = len(errors.description["errors"]) - len(errors.clips)
    if missing:
        warn(f"The corpus has changed since the run, so {count_noun(missing, 'error')} can't be played.")
    if model:
        model.warm_up()
    return Site(model, errors)


def _find_unchanged_clips(run: "PastRun", config: Config, spec: FeatureSpec, model: PageModel | None) -> pd.DataFrame:
    """Return the corpus's clips whose audio is known to be what the run had."""
    from cry_experiments.data.corpus import load_corpus  # a model's page reads no corpus

    try:
        corpus = load_corpus(config, spec, open_feature_store(make_workers(config)))
    except InputError as error:
        raise InputError(f"Can't read the audio of run {run.id}. If it has moved, give --data. {error}") from error

    clips = corpus.clips
    if corpus.fingerprint != run.tags.corpus:
        training_audio = model.pipeline.provenance.audio if model else []
        clips = clips[clips["audio"].isin(training_audio)]
    if not clips["clip"].isin(run.predictions["clip"]).any():
        raise InputError(
            f"{corpus.source.path} doesn't hold the audio that run {run.id} scored, under the names that it had. "
            "Give --data the corpus as it was."
        )
    return clips


def _open_warm_model(source: str) -> PageModel:
    model = PageModel(open_pipeline(source), open_card(source))
    model.warm_up()
    return model


class _AliasFollower:
    """A site's `refresh` function, which keeps it on whichever version of a registered model has an alias.

    A version is opened again when its card changes, as its verdict may have.
    """

    def __init__(self, uri: str) -> None:
        match = re.fullmatch("models:/([^/]+)@([^/@]+)", uri)
        if not match:
            raise InputError("--follow needs a URI with an alias, such as models:/cry-classifier@champion.")
        self._name, self._alias = match.groups()
        self._version: AliasedVersion | None = None
        self._failure: tuple[AliasedVersion | None, float] = (None, 0)
        self._lock = threading.Lock()

    def __call__(self, site: Site) -> None:
        from cry_experiments.tracking.registry import find_aliased_version

        with self._lock:
            last_notice = site.notice
            try:
                version = find_aliased_version(self._name, self._alias)
            except InputError as error:  # while the registry is away, the model in hand stays
                site.notice = None if site.model else str(error)
            else:
                self._change_to(version, site)
            if site.notice and site.notice != last_notice:
                warn(site.notice)

    def _change_to(self, version: "AliasedVersion | None", site: Site) -> None:
        if version is None:
            self._remove_model(
                site, f"There is no {self._alias} of {self._name} yet. The page changes as soon as one is registered."
            )
        elif version not in (self._version, self._recently_failed()):
            try:
                site.model = _open_warm_model(f"models:/{self._name}/{version.number}")
            except InputError as error:
                self._failure = (version, time.monotonic())
                if self._version is None or self._version.number != version.number:
                    self._remove_model(site, f"Version {version.number} of {self._name} can't be served. {error}")
            else:
                site.notice = None
                self._version = version

    def _recently_failed(self) -> "AliasedVersion | None":
        """Return a version that isn't worth opening again yet. Each open page asks every few seconds."""
        version, failed_at = self._failure
        return version if time.monotonic() - failed_at < _SECONDS_BETWEEN_ATTEMPTS else None

    def _remove_model(self, site: Site, notice: str) -> None:
        site.model = None
        site.notice = notice
        self._version = None
