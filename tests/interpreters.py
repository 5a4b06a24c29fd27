"""Child processes that start quickly, for scripts and for Dask's workers.

Importing scikit-learn and Dask takes seconds. So on Linux one server process imports them, and each child is
a fork of it. Each child imports briskmeans itself.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"
PRELOADED = [
    "dask.array",
    "dask.dataframe",
    "distributed",
    "narwhals",
    "scipy.optimize",
    "sklearn.cluster",
    "sklearn.datasets",
    "sklearn.pipeline",
]


def context():
    """The context of `multiprocessing` that starts the children."""
    multiprocessing.set_forkserver_preload(PRELOADED)
    return multiprocessing.get_context(START_METHOD)


def run_script(code, *arguments, folder=None):
    """Run `code` as the main module of a child process, which must succeed, and return what it printed."""
    with tempfile.TemporaryDirectory() as name:
        script = Path(name) / "script.py"
        script.write_text(code, "utf-8")
        child = context().Process(target=_run, args=(script, arguments, folder or name, dict(os.environ)))
        child.start()
        child.join()
        assert child.exitcode == 0, script.with_suffix(".err").read_text()
        return script.with_suffix(".out").read_text()


def _run(script, arguments, folder, environment):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    for stream, suffix in [(sys.stdout, ".out"), (sys.stderr, ".err")]:
        with script.with_suffix(suffix).open("w") as file:
            os.dup2(file.fileno(), stream.fileno())
    sys.argv[1:] = map(str, arguments)
    runpy.run_path(str(script), run_name="__main__")
