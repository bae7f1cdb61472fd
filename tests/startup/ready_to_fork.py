"""The last import of a fork server. It makes each fork cheaper, as a template does."""

import gc
import weakref

from tune.system.process import use_huge_pages

# Else each fork would unregister torch's operators as it exits, which takes longer than a short trial.
for finalizer in [*weakref.finalize._registry]:
    finalizer.atexit = False
gc.freeze()
use_huge_pages()
