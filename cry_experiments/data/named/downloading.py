"""Downloads a file, and waits where the server asks for that."""

from pathlib import Path

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from feature_store.errors import InputError

_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 16
# The waits double, up to about a minute in all, unless the server names its own.
_RETRY = Retry(
    total=6, connect=1, other=0, status_forcelist=(429, 500, 502, 503, 504), backoff_factor=1, raise_on_status=False
)


def download_file(url: str, path: Path, advice: str) -> None:
    """Save the content at `url`. If that fails, the message ends with the `advice`."""
    try:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
            response = session.get(url, timeout=_TIMEOUT_SECONDS, stream=True)
            if not response.ok:
                status = f"{response.status_code} {response.reason}"
                raise InputError(f"Couldn't download {url}: the server answers {status}. Try again later. {advice}")
            with path.open("wb") as file:
                file.writelines(response.iter_content(_CHUNK_BYTES))
    except requests.RequestException as error:
        raise InputError(f"Couldn't download {url} ({type(error).__name__}). Check the connection. {advice}") from error
