"""Every Python that the tests start runs this first. Collecting garbage is a third of an import of torch."""

import atexit
import contextlib
import gc
import os
import sys

gc.set_threshold(1_000_000)
atexit.register(gc.freeze)

# A node of Ray's gives up if its agents take 15 seconds to start, so on a busy machine they go first.
if any(word.endswith(("/dashboard/agent.py", "/agent/main.py")) for word in sys.orig_argv):
    with contextlib.suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, -10)
