"""The guide's code, output and pictures, from the scripts in examples/."""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from .tools import DOCS, ROOT

#: Each example's pictures, with their descriptions.
PICTURES = {
    "segment_table": {"segments": "Five segments by their features"},
    "choose_k": {"sweep": "Six scores against k, with the bands of data without clusters"},
    "uncertain_rows": {"penguins": "The five segments by bill length and body mass"},
    "text_topics": {"topics": "Ten topics by their terms"},
    "quantise_colours": {"quantised": "A photograph in sixteen colours"},
    "vector_index": {"recall": "Recall against the share of vectors that is scanned"},
    "equal_territories": {
        "territories": "The mainland United States in twelve territories, with the two depots in red"
    },
    "lowest_sse": {"lowest-sse": "A grid of clusters after restarts, and after a local search"},
    "retrain": {"retrain": "The old clusters, the retrained ones, and the aligned ones"},
}


def section(name: str) -> Callable[[], str]:
    def run() -> str:
        script = ROOT / "examples" / f"{name}.py"
        with TemporaryDirectory() as folder:
            printed = subprocess.check_output([sys.executable, script], cwd=folder, text=True)
            for picture in PICTURES[name]:
                shutil.copy(Path(folder) / f"{picture}.png", DOCS / "img")
        pictures = "\n".join(f"![{text}](../img/{picture}.png)" for picture, text in PICTURES[name].items())
        return f"```python\n{script.read_text('utf-8')}```\n\n```text\n{printed}```\n\n{pictures}"

    run.__name__ = name
    return run


SECTIONS = [section(name) for name in PICTURES]
