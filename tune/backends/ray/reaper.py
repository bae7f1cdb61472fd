"""Ends what an embedded Ray leaves behind. Its agents outlive a driver that is killed as they start."""

import contextlib
import subprocess
import sys
import uuid
from collections.abc import Iterator

_MARK = "TUNE_EMBEDDED_RAY"


@contextlib.contextmanager
def reaping() -> Iterator[dict[str, str]]:
    """Yields variables. Processes started with them end with this block, or with this process."""
    mark = uuid.uuid4().hex
    # It acts when this pipe closes, and is out of reach of Ctrl-C.
    with subprocess.Popen([sys.executable, "-P", __file__, mark], stdin=subprocess.PIPE, process_group=0):
        # Else Ray's processes would write their titles over their environment.
        yield {_MARK: mark, "SPT_NOENV": "1"}


def _reap(mark: str) -> None:
    import psutil

    sys.stdin.read()
    # Twice, for one may be starting another.
    for _ in range(2):
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get(_MARK) == mark:
                    process.kill()


if __name__ == "__main__":
    _reap(sys.argv[1])
