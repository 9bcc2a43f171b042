"""Other systems, containers, and the package's own description."""

import ast
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import joblib
import pytest
from numba.core import caching
from threadpoolctl import ThreadpoolController

from mtlopt import threads
from mtlopt.atomic import replacing
from mtlopt.compiled import compiled

ROOT = Path(__file__).parents[1]


def test_compiling_needs_no_writable_folder(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    double = compiled(nogil=True)(lambda x: 2 * x)
    assert (double(4), len(double.signatures)) == (8, 1)


def test_threads_run_where_no_blas_is_seen(monkeypatch):
    monkeypatch.setattr(threads, "_blas_pools", lambda: ThreadpoolController().select(prefix="-"))
    monkeypatch.setattr(joblib, "cpu_count", lambda: 6)
    for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    assert threads.blas_threads() == 6
    assert threads.mapped(lambda _: threads.blas_threads(), range(3), 2, 1 << 30) == [1, 1, 1]
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "4")
    assert threads.blas_threads() == 4


@pytest.mark.skipif(os.name != "posix", reason="modes and links are POSIX's")
def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path):
    (file := tmp_path / "file").touch()
    file.chmod(0o640)
    (link := tmp_path / "link").symlink_to(file)
    with replacing(link) as scratch:
        scratch.write_text("new")
    assert (file.read_text(), file.stat().st_mode & 0o777, link.is_symlink()) == (
        "new",
        0o640,
        True,
    )


def test_no_module_needs_unix_to_be_imported():
    for folder in ("mtlopt", "solvers", "formulations", "tests"):
        for file in (ROOT / folder).rglob("*.py"):
            imports = [x for x in ast.parse(file.read_bytes()).body if isinstance(x, ast.Import)]
            assert "resource" not in {alias.name for x in imports for alias in x.names}, file


def test_the_citation_is_of_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert f"version: {version}" in (ROOT / "CITATION.cff").read_text("utf-8").splitlines()


def test_a_scripts_function_that_uses_the_package_goes_to_joblibs_workers():
    program = (
        "import joblib, mtlopt as mo;"
        "print(*joblib.Parallel(2)([joblib.delayed(lambda: repr(mo.Block('W')))()]))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "W"
