"""The measurements behind the docs. `python -m benches.report` runs them, and rewrites the figures."""

import sys
from pathlib import Path

# The race is a script of its own, which imports its workloads by their bare name.
sys.path.insert(0, str(Path(__file__).parents[1] / "race"))
