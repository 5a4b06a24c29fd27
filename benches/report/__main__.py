"""Measure, and rewrite the tables and pictures in docs/.

    python -m benches.report [TOPIC or TOPIC.SECTION ...]

With no argument it runs all topics but `gpu`, in several hours. Run nothing else meanwhile.
"""

from __future__ import annotations

import argparse
import warnings
from importlib import import_module

from .tools import processor, publish

TOPICS = [
    "peers",
    "wide",
    "engine",
    "cores",
    "cliffs",
    "functions",
    "pipelines",
    "files",
    "serving",
    "indexes",
    "balanced",
    "search",
    "tables",
    "guide",
    "cluster",
    "papers",
    "worst_cases",
    "summary",
]
#: These topics time nothing themselves. Every other figure names its processor.
UNTIMED = {"guide", "summary"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=TOPICS, help=", ".join(TOPICS))
    warnings.filterwarnings("ignore", "Number of distinct clusters|The centers entered a cycle")
    for name in parser.parse_args().names:
        topic, _, wanted = name.partition(".")
        machine = "" if topic in UNTIMED else f"\n\nMeasured on {processor()}."
        for section in import_module(f".{topic}", __package__).SECTIONS:
            if wanted in ("", section.__name__):
                publish(section.__name__, section() + machine)


if __name__ == "__main__":
    main()
