"""Every Python that the tests start runs this first. Collecting garbage is a third of an import of torch."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
