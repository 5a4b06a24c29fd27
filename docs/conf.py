"""Sphinx's settings for the manual. `.ci/build-docs` builds it."""

import sys
from pathlib import Path
from typing import Any

import tomllib
from sphinx.application import Sphinx

ROOT = Path(__file__).parents[1]
# The docstrings are read from the source, so the extension module need not be compiled.
sys.path.insert(0, str(ROOT / "python"))
autodoc_mock_imports = ["briskmeans._native"]

project = "briskmeans"
release = tomllib.loads((ROOT / "Cargo.toml").read_text("utf-8"))["package"]["version"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["_templates"]
myst_heading_anchors = 3
# Only dashes are converted, since curly quotes would change the option values that readers copy.
smartquotes_action = "D"

# A name in backticks becomes a link if it is documented, and otherwise stays code.
default_role = "py:obj"
autodoc_typehints = "none"
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
napoleon_use_rtype = False
# On macOS and Windows, `scan` and `Scan` would share one file.
autosummary_filename_map = {"briskmeans.Scan": "briskmeans.Scan-class"}

html_theme = "furo"
html_title = f"briskmeans {release}"
html_static_path = ["_static"]
html_css_files = ["layout.css"]
html_show_copyright = False
html_copy_source = False


def skip_member(app: Sphinx, what: str, name: str, member: Any, skip: bool, options: Any) -> bool | None:
    """A class's docstring lists its attributes, and scikit-learn documents the methods that it adds."""
    is_own_method = callable(member) and str(getattr(member, "__module__", "")).startswith("briskmeans")
    return True if what == "class" and not is_own_method else None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", skip_member)
