"""What a command may do with a process that is its own, and a library may not with its caller's."""

import atexit
import gc
import sys
import threading
import time

_PARTIAL_COLLECTIONS_FOR_A_FULL_ONE = 1000
_SECONDS_FOR_THREADS_TO_END = 0.1
_is_dedicated = False


def dedicate() -> None:
    """Declares that no caller shares this process. Workers may then be forked, and old objects are seldom collected.

    Imports make a million objects that last. Searching them again and again, and once more at exit, takes seconds.
    """
    global _is_dedicated
    _is_dedicated = True
    gc.set_threshold(*gc.get_threshold()[:2], _PARTIAL_COLLECTIONS_FOR_A_FULL_ONE)
    atexit.register(gc.freeze)


def is_dedicated() -> bool:
    return _is_dedicated


def can_fork() -> bool:
    """Whether a copy of this process would work. It would start at once, with everything imported.

    It might hang on a lock of another thread, on CUDA, on macOS's libraries, or on whatever a caller has started.
    """
    torch = sys.modules.get("torch")
    if not _is_dedicated or sys.platform != "linux" or (torch and torch.cuda.is_available()):
        return False
    deadline = time.monotonic() + _SECONDS_FOR_THREADS_TO_END  # such as that of a progress bar that has just finished
    while threading.active_count() > 1 and time.monotonic() < deadline:
        time.sleep(0.002)
    return threading.active_count() == 1
