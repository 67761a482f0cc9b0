"""Keeps bytecode for the tests, the benchmarks and every program that they start.

Container images often tell Python to write none, and uv installs none. Each of the hundreds of
servers and workers would then compile all that it imports, which an installed program never does.
"""

import os
import sys
from pathlib import Path

if sys.dont_write_bytecode:
    sys.dont_write_bytecode = False
    sys.pycache_prefix = str(Path(__file__).parents[1] / ".bytecode_cache")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix
