"""Makes `import tune` give this package, in a process whose import path also has a project's own `tune`.

This folder holds nothing else, so it can go first on the path and hide none of the project's other modules.
"""

import importlib.util
import sys
from pathlib import Path

spec = importlib.util.spec_from_file_location("tune", Path(__file__).parents[2] / "__init__.py")
assert spec is not None and spec.loader is not None
package = sys.modules["tune"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
