"""The headline table and picture. They come from the published figures, so they cannot disagree with them."""

from __future__ import annotations

import re
from importlib.metadata import version
from statistics import geometric_mean

from matplotlib import pyplot

from workloads import FRESH, RACE, SPARSE, WIDE

from .tools import DOCS, published, ratio, table

PEERS = [
    "scikit-learn",
    "scikit-learn-intelex",
    "faiss-cpu",
    "mlpack",
    "superkmeans",
    "rabitqlib",
    "pylance",
    "bkmeans",
    "k-means-constrained",
    "kmodes",
    "dask-ml",
    "numpy",
]
BOLD = r"\*\*([\d.]+)x\*\*"


def _ratios(text: str, pattern: str = BOLD) -> list[float]:
    """The ratios in the tables of `text`, apart from those of sparse data."""
    skipped = tuple(f"| {name} " for name in SPARSE)
    rows = [line for line in text.splitlines() if line.startswith("|") and not line.startswith(skipped)]
    return [float(found) for row in rows for found in re.findall(pattern, row)]


def _processor(section: str) -> str:
    cores, name = re.findall(r"Measured on (\d+ cores) of an (.*?), with", published(section))[0]
    return f"{name}, {cores}"


def _draw(groups: dict[str, list[float]], processors: str) -> None:
    ax = pyplot.figure(figsize=(6, 2.7), layout="constrained").gca()
    for place, ratios in enumerate(groups.values()):
        mean = geometric_mean(ratios)
        ax.plot(ratios, [place] * len(ratios), "o", color="C0", alpha=0.45, markersize=8, markeredgewidth=0)
        ax.plot(mean, place, "|", color="black", markersize=18, markeredgewidth=2)
        label = f"mean {ratio(mean)}"
        ax.annotate(label, (mean, place), (0, 12), textcoords="offset points", ha="center", weight="bold")
    ax.axvline(1, color="gray", linewidth=1)
    ax.set_xscale("log")
    ax.set_xticks([1, 2, 5, 10, 20], ["1x", "2x", "5x", "10x", "20x"])
    ax.set_yticks(range(len(groups)), list(groups))
    ax.set(ylim=(len(groups) - 0.6, -0.7), xlabel=f"Each dot is one workload ({processors})")
    ax.minorticks_off()
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.tick_params(left=False)
    ax.figure.suptitle("Speed over the fastest other CPU library", weight="bold")
    ax.figure.savefig(DOCS / "img" / "speed.png", dpi=120)


def speed_summary() -> str:
    tuning_table, other_table = published("the_race").split("### Other")
    tuning, other, embeddings = map(_ratios, [tuning_table, other_table, published("wide_passes")])
    assert (len(tuning), len(other), len(embeddings)) == (len(RACE), len(FRESH), len(WIDE))
    groups = {"Data used\nfor tuning": tuning, "Other data": other, "Embeddings": embeddings}
    _draw(groups, "; ".join(sorted({_processor("the_race"), _processor("wide_passes")})))
    last_column, fastest = r"([\d.]+)x \|$", "The fastest library"
    entries = [
        ("15 workloads used for tuning", fastest, tuning, "the_race"),
        ("33 other workloads", fastest, other, "the_race"),
        ("The same 33", "scikit-learn", _ratios(other_table, last_column), "the_race"),
        ("Embeddings, k up to 16,384", fastest, embeddings, "wide_passes"),
        ("Local search", "bkmeans", _ratios(published("against_bkmeans")), "against_bkmeans"),
        (
            "Size limits",
            "k-means-constrained",
            _ratios(published("balanced_race"), r"([\d.]+)x \("),
            "balanced_race",
        ),
    ]
    rows = []
    for fits, peer, ratios, section in entries:
        spread = f"{ratio(min(ratios))} to {ratio(max(ratios))}"
        rows.append([fits, peer, f"**{ratio(geometric_mean(ratios))}**", spread, _processor(section)])
    return table(["Fits", "Against", "Mean", "Range", "Processor"], rows)


def peer_versions() -> str:
    return "The versions are " + ", ".join(f"{name} {version(name)}" for name in PEERS) + "."


SECTIONS = [speed_summary, peer_versions]
