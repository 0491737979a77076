"""Downloads that leave no threads behind. Those of MLflow's client stay, and would keep workers from being forked."""

from pathlib import Path

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository


def has_files(root: str, folder: str = "") -> bool:
    return bool(get_artifact_repository(root).list_artifacts(folder))


def download(root: str, path: str, target: str) -> Path:
    """Copies a file or a folder from under the URI `root` into the folder `target`, and gives the copy."""
    files = get_artifact_repository(root)
    try:
        return Path(files.download_artifacts(path, target))
    finally:
        getattr(files, "repo", files).thread_pool.shutdown()  # that of a `models:` or `runs:` URI wraps another
