"""openSMILE's ComParE and eGeMAPS functionals: one row of statistics for a whole clip."""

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
_SOURCE = "extsource"
_SINK = "extsink"
_COMPARE_LEVELS = ";".join(f"is13_functionals{level}" for level in ("A", "B", "Nz", "F0", "LLD", "Delta"))


@dataclass(frozen=True)
class Functionals(Extractor):
    """One of openSMILE's feature sets.

    Attributes:
        configuration: The path of its configuration in the opensmile package, without `.conf`.
        is_compare: Whether it is a ComParE set. Those run from the leaner `_compare.conf`, on equalised clips.
    """

    name: str
    configuration: str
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
        with _interrupts_deferred(), _open_smile(self.configuration, lean=self.is_compare) as smile:
            smile.external_sink_set_callback(_SINK, lambda values: rows.append(values.copy()))
            smile.external_audio_source_write_data(_SOURCE, (samples * 32768).astype(np.int16).tobytes())
            smile.external_audio_source_set_eoi(_SOURCE)
            smile.run()
        if not rows:
            return np.full(len(self.feature_names()), np.nan, np.float32)
        return rows[0]


EXTRACTORS = {
    # 6,373 features.
    "compare13": Functionals("compare13", "is09-13/IS13_ComParE", is_compare=True),
    # The same names, with other values for about half of them.
    "compare16": Functionals("compare16", "compare/ComParE_2016", is_compare=True),
    # 88 features.
    "egemaps": Functionals("egemaps", "egemaps/v02/eGeMAPSv02"),
}


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Hold back Ctrl-C until the block ends. In openSMILE's callback, ctypes would swallow it and the clip's row."""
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
    with _open_smile(configuration, lean=False) as smile:
        size = smile.external_sink_get_num_elements(_SINK)
        return [smile.external_sink_get_element_name(_SINK, place) for place in range(size)]


@contextmanager
def _open_smile(configuration: str, lean: bool) -> Iterator[Any]:
    """Yield an openSMILE instance that is ready for one clip.

    This is the only use of the opensmile package's private parts. It goes through the C interface, because the public
    wrapper encodes paths as ASCII, and fails under an accented folder.
    """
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

    encoding = locale.getencoding()
    path = str(main).encode(encoding)
    words = [str(word).encode(encoding) for option in options.items() for word in option]

    with _ONE_AT_A_TIME:
        smile = lib.OpenSMILE()
        smile._smileobj = lib.smileapi.smile_new()
        smile._callbacks = []
        try:
            log_settings = (2, 0, 0, 0)  # the level, and no debugging, console output or log file
            status = lib.smileapi.smile_initialize(
                smile._smileobj, path, len(options), lib.c_char_p_arr(words), *log_settings
            )
            smile._check_smile_result(status)
            yield smile
        finally:
            smile.free()
