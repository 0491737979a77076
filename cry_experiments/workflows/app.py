"""`cry app`: a page to drop a cry into, or to listen to a run's errors on."""

import re
import threading
from pathlib import Path
from typing import Any

from cry_experiments.common.progress import warn
from cry_experiments.web.server import Site, bind_socket, serve
from cry_experiments.web.uploads import PageModel
from cry_experiments.workflows.stored_models import is_uri, open_card, open_pipeline
from feature_store.errors import InputError


def app(source: str, data: Any, host: str | None, port: int | None, follow: bool) -> int:
    is_run = bool(re.fullmatch("[0-9a-f]{4,32}", source)) and not Path(source).exists()
    if data is not None and not is_run:
        raise InputError("--data says where a run's corpus is now. Give a run's id, or leave it out.")
    with bind_socket(host, port) as listening:
        if follow:
            site = Site(refresh=(refresh := _Follower(source)))
            refresh(site)
        elif is_run:
            from cry_experiments.workflows.listen import site_of_run  # a folder needs no MLflow

            site = site_of_run(source, data)
        else:
            site = Site(_warm_model(source))
        serve(site, listening)
    return 0


def _warm_model(source: str) -> PageModel:
    model = PageModel(open_pipeline(source), open_card(source))
    model.warm_up()
    return model


class _Follower:
    """Keeps a site on whichever version has an alias."""

    def __init__(self, uri: str) -> None:
        if not (is_uri(uri) and (match := re.fullmatch("models:/([^/]+)@([^/@]+)", uri))):
            raise InputError("--follow needs a URI with an alias, such as models:/cry-classifier@champion.")
        self._name, self._alias = match.groups()
        self._version: int | None = None
        self._lock = threading.Lock()

    def __call__(self, site: Site) -> None:
        from cry_experiments.tracking.cards import find_aliased_version

        with self._lock:
            before = site.notice
            try:
                version = find_aliased_version(self._name, self._alias)
            except InputError as error:  # while the registry is away, the model in hand stays
                site.notice = None if site.model else str(error)
            else:
                self._change_to(version, site)
            if site.notice and site.notice != before:
                warn(site.notice)

    def _change_to(self, version: int | None, site: Site) -> None:
        if version is None:
            site.model, self._version = None, None
            site.notice = (
                f"There is no {self._alias} of {self._name} yet. The page changes as soon as one is registered."
            )
        elif version != self._version:
            try:
                site.model, site.notice = _warm_model(f"models:/{self._name}/{version}"), None
                self._version = version
            except InputError as error:
                site.model, self._version = None, None
                site.notice = f"Version {version} of {self._name} can't be served. {error}"
