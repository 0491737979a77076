"""What the code runs on: this process here, and in the submodules the workers, files, plugins and the user's code.

A process is dedicated to us, as the `cry` command's is, or shared with a Python caller. Only a dedicated one may be
forked, or have its garbage collector tuned.
"""

import atexit
import gc
import os
import sys
import threading
import time

_FULL_COLLECTION_THRESHOLD = 1000
_SECONDS_FOR_THREADS_TO_END = 0.1
_LOG2_CYCLES_TO_SPIN = 18
"""By default each idle thread of OpenBLAS spins for 0.1 s after every product and every fork, on a worker's core."""
_is_dedicated = False


def dedicate() -> None:
    """Declare that no caller shares this process. Workers may then be forked, and old objects are seldom collected.

    Imports make a million objects that last. Searching them again and again, and once more at exit, takes seconds.
    """
    global _is_dedicated
    _is_dedicated = True
    gc.set_threshold(*gc.get_threshold()[:2], _FULL_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", str(_LOG2_CYCLES_TO_SPIN))  # read when NumPy is imported


def is_dedicated() -> bool:
    """Return whether `dedicate` has been called."""
    return _is_dedicated


def can_fork() -> bool:
    """Return whether it is safe to fork this process. A forked worker starts at once, with everything imported.

    But it might hang on a lock of another thread, on CUDA, on macOS's libraries, or on whatever a caller has started.
    """
    if not _is_dedicated or sys.platform != "linux":
        return False
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_available():
        return False

    deadline = time.monotonic() + _SECONDS_FOR_THREADS_TO_END  # such as that of a progress bar that has just finished
    while threading.active_count() > 1 and time.monotonic() < deadline:
        time.sleep(0.002)
    return threading.active_count() == 1
