"""The last import of a fork server. It makes each fork cheaper, as a template does."""

import gc

from tune.system.process import use_huge_pages

gc.freeze()
use_huge_pages()
