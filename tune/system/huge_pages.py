"""Makes forks cheap. A fork and its exit cost a step for each page of memory, and huge ones are fewer."""

import ctypes
import sys
from pathlib import Path

_HUGE_PAGE, _MADV_COLLAPSE = 2**21, 25
# A fork inherits this, and so does not copy what it shares with its parent.
_tried: set[int] = set()


def use_huge_pages() -> None:
    """Moves the memory that this process has now to huge pages. Before Linux 6.1 that does nothing."""
    if sys.platform != "linux":
        return
    advise = ctypes.CDLL(None).madvise
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, access, _, _, _, *name = line.split()
        if access == b"rw-p" and name in ([], [b"[heap]"]):
            start, end = (int(address, 16) for address in span.split(b"-"))
            for page in {*range(start + -start % _HUGE_PAGE, end - _HUGE_PAGE + 1, _HUGE_PAGE)} - _tried:
                advise(ctypes.c_void_p(page), ctypes.c_size_t(_HUGE_PAGE), _MADV_COLLAPSE)
                _tried.add(page)
