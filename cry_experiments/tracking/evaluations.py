"""A stored model's evaluations on other corpora, and how often each of those corpora has been looked at."""

from cry_experiments.data.readers import DATA_FRAME
from cry_experiments.reports.model_card import ExternalEvaluation
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.history import PastRun, search_runs
from cry_experiments.tracking.runs import as_query
from cry_experiments.tracking.verdicts import judge
from feature_store.errors import InputError


def list_evaluations(trained: PastRun) -> list[ExternalEvaluation]:
    """Return the latest evaluation of a run's model on each corpus, oldest first.

    Other labels or classes of the same files get an entry each, and share one count of looks.
    """
    evaluations = _find_evaluations(trained)
    # Release 0.3.0 logged only the URI. That of an alias may have named another model then.
    uris = {f"models:/{trained.tags.model_id}", f"runs:/{trained.id}/model"}
    for version in trained.client.search_model_versions(f"run_id = '{trained.id}'"):
        uris.add(f"models:/{version.name}/{version.version}")
    of_model = [run for run in evaluations if run.tags.evaluated == trained.id or run.params.get("model_uri") in uris]

    listed = []
    for run in {run.tags.corpus: run for run in reversed(of_model)}.values():
        try:
            assessment = judge(run)
        except InputError:
            assessment = None
        looks = sum(_share_a_corpus(run, other) for other in evaluations)
        looks_by_model = sum(_share_a_corpus(run, other) for other in of_model)
        listed.append(ExternalEvaluation(run, assessment, looks, looks_by_model))
    return listed


def find_models_evaluated_alike(evaluation: PastRun) -> set[str]:
    """Return the ids of the runs whose models have been evaluated on this evaluation's corpus."""
    alike = [run for run in _find_evaluations(evaluation) if _share_a_corpus(evaluation, run)]
    return {run.tags.evaluated for run in alike if run.tags.evaluated}


def _find_evaluations(run: PastRun) -> list[PastRun]:
    """Return the scored evaluations in all experiments of a run's tracking store, newest first."""
    return [other for other in search_runs(run.client, None, as_query(RunTags(kind="evaluate"))) if other.is_scored]


def _share_a_corpus(run: PastRun, other: PastRun) -> bool:
    """Return whether two evaluations read the same content, wherever it lay, or the same path."""
    data = run.params.get("data", DATA_FRAME)
    return run.tags.corpus == other.tags.corpus or (data != DATA_FRAME and data == other.params.get("data"))
