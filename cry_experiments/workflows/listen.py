"""`cry app RUN`: finds the audio that a run scored."""

from dataclasses import replace
from typing import Any

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.progress import warn
from cry_experiments.common.text import count_noun
from cry_experiments.config import Config, Segmentation
from cry_experiments.data.feature_spec import TABLE
from cry_experiments.data.loading import load_corpus
from cry_experiments.tracking.cards import read_card
from cry_experiments.tracking.history import PastRun
from cry_experiments.tracking.past_reports import find_scored_run, rebuild_report
from cry_experiments.web.run_errors import RunErrors
from cry_experiments.web.server import Site
from cry_experiments.web.uploads import PageModel
from cry_experiments.workflows.resources import make_feature_spec, make_workers
from cry_experiments.workflows.stored_models import open_pipeline
from feature_store.errors import InputError

_OF_THE_CORPUS = ("data", "label", "task", "label_pattern", "classes", "subject_pattern", *Segmentation.names())


def site_of_run(run_id: str, data: Any) -> Site:
    """Gives the run's errors, and its model if it has one. `data` is for a corpus that has moved."""
    run = find_scored_run(run_id)
    if run.params.get("features") == TABLE:
        raise InputError(f"Run {run.id} was scored on a table, so it has no audio to listen to. See `cry report`.")
    model, config = None, _config(run, data)
    if run.tags.model_id:
        model = PageModel(open_pipeline(uri := f"models:/{run.tags.model_id}"), read_card(uri))
    # Only the audio's digests are wanted. They come with the model's features, which are stored, or with cheap ones.
    spec = model.pipeline.spec if model else replace(make_feature_spec(config), features="mfcc", hear="recording")
    spec = replace(spec, segmentation=config.segmentation)
    try:
        corpus = load_corpus(config, spec, open_feature_store(make_workers(config)))
    except InputError as error:
        raise InputError(f"Can't read the audio of run {run.id}. If it has moved, give --data. {error}") from error
    clips, known = corpus.clips, model.pipeline.provenance.audio if model else []
    verified = clips if corpus.fingerprint == run.tags.corpus else clips[clips["audio"].isin(known)]
    if not verified["clip"].isin(run.predictions["clip"]).any():
        raise InputError(
            f"{corpus.source.path} doesn't hold the audio that run {run.id} scored, under the names that it had. "
            "Give --data the corpus as it was."
        )
    report = rebuild_report(run)
    errors = RunErrors.of(run.name, report.sentence, report.assessment, verified, spec.cry_finder)
    if lacking := len(errors.description["errors"]) - len(errors.clips):
        warn(f"The corpus has changed since the run, so {count_noun(lacking, 'error')} can't be played.")
    if model:
        model.warm_up()
    return Site(model, errors)


def _config(run: PastRun, data: Any) -> Config:
    options = {name: value for name, value in run.options.items() if name in _OF_THE_CORPUS}
    return Config.parse(options | ({} if data is None else {"data": data}))
