"""The one change to tqdm's defaults."""

import threading
from importlib.util import find_spec


def keep_to_this_process() -> None:
    """Else a progress bar during the trainable's import would leave a thread, and a lock for all forks."""
    if find_spec("tqdm"):
        from tqdm import tqdm

        tqdm.monitor_interval = 0
        tqdm.set_lock(threading.RLock())
