"""The examples and the code in the docs run, and the docs cover the public names."""

import doctest
import inspect
import pkgutil
import re
import sys
from importlib import import_module
from pathlib import Path

import pytest

import briskmeans
from interpreters import run_script

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
GUIDE = ROOT / "docs" / "tasks" / "examples.md"
PRINTS = {
    "choose_k": "Suggested k: inertia",
    "equal_territories": "-104.99     39.74",
    "lowest_sse": "local_search=10: SSE 620",
    "parquet_to_labels": "passes",
    "quantise_colours": "273,280 pixels in 16 colours",
    "quickstart": "1797 digits in 10 clusters",
    "retrain": "aligned: 98% keep their number",
    "segment_table": "Biscoe",
    "text_topics": "paragraphs:",
    "uncertain_rows": "runner_up",
    "vector_index": "97% of the nearest",
}


def code_of(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    # On macOS, faiss and scikit-learn each bundle OpenMP, and a process that loads both can abort.
    return "\n".join(block for block in blocks if sys.platform != "darwin" or "import faiss" not in block)


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_an_example_runs(example, tmp_path):
    assert PRINTS[example.stem] in run_script(example.read_text("utf-8"), folder=tmp_path)
    assert all(f"(../img/{picture.name})" in GUIDE.read_text("utf-8") for picture in tmp_path.glob("*.png"))


def test_the_guide_shows_short_examples_as_they_are():
    scripts = re.findall(r"```python\n(.*?)```", GUIDE.read_text("utf-8"), re.DOTALL)
    assert len(scripts) == 9
    assert set(scripts) <= {example.read_text("utf-8") for example in (ROOT / "examples").glob("*.py")}
    assert all(
        len(script.splitlines()) < 25 and not re.search(r"\b(def|lambda)\b", script) for script in scripts
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != GUIDE and code_of(page)], ids=lambda path: path.stem
)
def test_the_code_of_a_page_runs(page):
    run_script(code_of(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("module", ["", "metrics", "plot", "worst_case", "dask"])
def test_the_reference_has_every_public_name(module):
    module = getattr(briskmeans, module) if module else briskmeans
    listed = set()
    page = (ROOT / "docs" / "reference" / "python.md").read_text("utf-8")
    for prefix, names in re.findall(r"currentmodule:: (\S+).*?\n\n(.*?)```", page, re.DOTALL):
        listed |= {f"{prefix}.{name}" for name in names.split()}
    for name in set(module.__all__) - {"__version__"}:
        value = getattr(module, name)
        assert f"{module.__name__}.{name}" in listed
        assert value.__doc__
        # Users never call `Record` or `Scan`, and Dask's estimator refers to the local one.
        if inspect.isclass(value) and name not in ("Record", "Scan") and module is not briskmeans.dask:
            assert set(inspect.signature(value).parameters) <= set(re.findall(r"\w+", value.__doc__))


def test_the_examples_of_the_docstrings_run():
    names = [module.name for module in pkgutil.walk_packages(briskmeans.__path__, "briskmeans.")]
    results = [doctest.testmod(import_module(name)) for name in names]
    assert sum(result.failed for result in results) == 0
    in_source = sum(
        path.read_text("utf-8").count(">>> ") for path in Path(briskmeans.__path__[0]).rglob("*.py")
    )
    assert sum(result.attempted for result in results) == in_source > 0
