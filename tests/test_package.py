import subprocess
import sys

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import tsneural
from tsneural import optional
from tsneural.files import atomic_path
from tsneural.parallel import map_tasks

FRAMEWORKS = {"torch", "jax", "numba", "scipy", "matplotlib", "moments", "tskit", "numpy"}


def python(code, cwd=None):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=cwd, check=False)


def test_import_and_help_load_no_framework():
    code = (
        "import sys, tsneural.cli\ntry: tsneural.cli.main(['--help'])\nexcept SystemExit: print(*sys.modules)"
    )
    words = set(python(code).stdout.split())
    assert "tsneural.cli.fit" in words
    assert not words & FRAMEWORKS


def test_a_spectrum_changes_nothing_in_the_process_and_loads_no_network():
    code = """
import logging, os, sys, warnings, numpy, tsneural, demes
state = lambda: (dict(os.environ), list(logging.root.handlers), numpy.geterr(),
    any(entry[0] == 'once' for entry in warnings.filters))
before = state()
tsneural.expected_sfs(demes.from_ms("-eN 1 2", N0=10), {"deme1": 4})
print(state() == before, "torch" in sys.modules, "jax" in sys.modules)
"""
    assert python(code).stdout.split() == ["True", "False", "False"]


def test_every_public_name_exists_and_is_documented():
    assert all(getattr(tsneural, name).__doc__ for name in tsneural.__all__)


def test_a_missing_extra_is_named():
    with pytest.raises(ImportError, match="install the 'dask' extra"):
        optional.import_extra("no_such_module", extra="dask")


def test_the_unrelated_moments_package_is_named(tmp_path):
    (tmp_path / "moments.py").touch()
    stderr = python("import tsneural.optional as o; o.import_moments()", cwd=tmp_path).stderr
    assert "the unrelated 'moments' package is in the way" in stderr


def test_a_failed_write_leaves_the_old_file(tmp_path):
    target = tmp_path / "result.txt"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(target) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_tasks_get_one_blas_thread_and_the_setting_is_restored():
    def blas_threads(_=None):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, user_api="blas"):
        before = blas_threads()
        assert map_tasks(blas_threads, [0], num_threads=1) == [{1}]
        assert blas_threads() == before


def test_importing_the_package_alone_reaches_its_parts():
    code = (
        "import tsneural as t; print(t.phasetype.Calibration is t.Calibration, t.data.read_variants.__name__)"
    )
    assert python(code).stdout.split() == ["True", "read_variants"]
    assert not hasattr(tsneural, "no_such_part")
