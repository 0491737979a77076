"""openSMILE functionals: one row of statistics for a whole clip."""

import locale
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from feature_store.audio import SAMPLE_RATE
from feature_store.extractors import Extractor

# openSMILE releases the GIL, and is reported to crash when threads share a process.
_ONE_AT_A_TIME = threading.Lock()
_SOURCE, _SINK = "extsource", "extsink"
_COMPARE_LEVELS = ";".join(f"is13_functionals{level}" for level in ("A", "B", "Nz", "F0", "LLD", "Delta"))


@dataclass(frozen=True)
class Functionals(Extractor):
    name: str
    configuration: str
    """Its path among openSMILE's own, without `.conf`."""
    is_compare: bool = False
    requirements = ("opensmile",)

    @property
    def gains_from_equalising(self) -> bool:
        return self.is_compare

    @property
    def settings(self) -> Mapping[str, str | int]:
        return {"opensmile": _version(), "configuration": self.configuration, "sample_rate": SAMPLE_RATE}

    def feature_names(self) -> list[str]:
        return _feature_names(self.configuration)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        rows: list[np.ndarray] = []
        with _interrupts_deferred(), _instance(self.configuration, lean=self.is_compare) as smile:
            smile.external_sink_set_callback(_SINK, lambda values: rows.append(values.copy()))
            smile.external_audio_source_write_data(_SOURCE, (samples * 32768).astype(np.int16).tobytes())
            smile.external_audio_source_set_eoi(_SOURCE)
            smile.run()
        return rows[0] if rows else np.full(len(self.feature_names()), np.nan, np.float32)


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Ctrl-C would be raised in openSMILE's callback, where ctypes swallows it, and the clip's row with it."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if received:
            signal.raise_signal(signal.SIGINT)


@cache
def _version() -> str:
    return version("opensmile")


@cache
def _feature_names(configuration: str) -> list[str]:
    with _instance(configuration, lean=False) as smile:
        size = smile.external_sink_get_num_elements(_SINK)
        return [smile.external_sink_get_element_name(_SINK, place) for place in range(size)]


@contextmanager
def _instance(configuration: str, lean: bool) -> Iterator[Any]:
    """Through the C interface: the package's own wrapper encodes paths as ASCII, and fails under an accented folder."""
    from opensmile.core import lib  # slow, and not needed when every clip is in the store

    root = Path(lib.__file__).with_name("config")
    main = root / f"{configuration}.conf"
    options: dict[str, object] = {
        "source": root / "shared/standard_external_wave_input.conf.inc",
        "sink": root / "shared/standard_external_data_output_single.conf.inc",
        "sampleRate": SAMPLE_RATE,
    }
    if lean:
        main = Path(__file__).with_name("_compare.conf")
        options["descriptors"] = root / f"{configuration}_core.lld.conf.inc"
        options["functionals"] = root / f"{configuration}_core.func.conf.inc"
        options["sinkLevel"] = _COMPARE_LEVELS
    path, *words = (str(word).encode(locale.getencoding()) for word in (main, *sum(options.items(), ())))
    with _ONE_AT_A_TIME:
        smile = lib.OpenSMILE()
        smile._smileobj, smile._callbacks = lib.smileapi.smile_new(), []
        try:
            arguments = (smile._smileobj, path, len(options), lib.c_char_p_arr(words), 2, 0, 0, 0)
            smile._check_smile_result(lib.smileapi.smile_initialize(*arguments))
            yield smile
        finally:
            smile.free()
