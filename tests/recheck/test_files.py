"""Damaged and oversized files, and the checker on its own."""

import ast
import json
import shutil
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from flint import ctx

import mtlopt as mo
from mtlopt.cli.app import main
from mtlopt.recheck import archive
from mtlopt.recheck.verdicts import Damaged, Unconfirmed
from tests.recheck.files import PROBLEMS, slots, solved, tampered

FOLDER = Path(archive.__file__).parent
HEAD = {"format": archive.FORMAT, "version": 1}


@pytest.fixture
def path(tmp_path):
    solved("lasso").save_certificate(tmp_path / "fit.cert")
    return tmp_path / "fit.cert"


def zipped(path, document, data=b"", **more):
    text = document if isinstance(document, bytes) else json.dumps(document)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in {archive.DOCUMENT: text, archive.ARRAYS: data, **more}.items():
            file.writestr(name, content)
    return path


def test_a_cut_or_a_flipped_bit_is_refused_or_changes_nothing(path):
    whole, expected, refused = path.read_bytes(), mo.recheck(path), 0
    for length in (0, 10, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut short"):
            mo.recheck(path)
    for place in (*range(0, len(whole), 37), *range(len(whole) - 140, len(whole))):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            assert mo.recheck(path) == expected
        except Damaged:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("document", "data", "cause"),
    [
        (b"{", b"", "not JSON"),
        (b"[" * 100_000, b"", "recursion"),
        ([], b"", "not a certificate"),
        (HEAD | {"version": 2}, b"", "version 2, and this checker reads 1"),
        (HEAD, b"", "lacks 'family'"),
        (HEAD | {"family": "cube"}, b"", "unknown family"),
        ({"type": "float64", "shape": [10**6, 10**6], "offset": 0}, b"", "the limit is 20,000,000"),
        ({"type": "float64", "shape": [0, 10**12], "offset": 0}, b"", "the limit is 20,000,000"),
        ({"type": "float64", "shape": [-1], "offset": 0}, b"", "no natural number"),
        ({"type": "float64", "shape": [2], "offset": 0}, bytes(8), "do not fit"),
        ({"type": "object", "shape": [1], "offset": 0}, bytes(8), "do not fit"),
        (b'{"version": 1, "version": 1}', b"", "repeats a key"),
        (HEAD | {"family": "sum", "claim": {"bound": np.nan}}, b"", "not finite"),
        (HEAD | {"family": "sum", "claim": {"bound": "1"}}, b"", "not finite"),
    ],
    ids=range(14),
)
def test_a_malformed_document_names_its_fault(tmp_path, document, data, cause):
    with pytest.raises(ValueError, match=cause):
        mo.recheck(zipped(tmp_path / "bad.cert", document, data))


def test_other_files_are_no_certificates(tmp_path):
    solved("lasso").save(tmp_path / "model.mtl")
    crowded = zipped(tmp_path / "many.cert", HEAD, **{str(i): b"" for i in range(100)})
    for other in (tmp_path / "model.mtl", crowded):
        with pytest.raises(ValueError, match="not a certificate"):
            mo.recheck(other)


def test_a_zip_bomb_is_refused_from_its_directory(tmp_path, monkeypatch):
    bomb = zipped(tmp_path / "bomb.cert", b" " * (archive.MOST_DOCUMENT_BYTES + 1))
    monkeypatch.setattr(zipfile.ZipFile, "open", lambda *_: pytest.fail("it was unpacked"))
    with pytest.raises(ValueError, match=r"bytes in certificate\.json, and the limit is"):
        mo.recheck(bomb)


def test_a_member_that_understates_its_size_is_not_unpacked_past_it(tmp_path):
    bomb = zipped(tmp_path / "bomb.cert", HEAD, bytes(2**24))
    bomb.write_bytes(bomb.read_bytes().replace(struct.pack("<I", 2**24), struct.pack("<I", 8)))
    with pytest.raises(ValueError, match="zip archive is damaged"):
        mo.recheck(bomb)


def test_a_huge_shape_that_needs_no_data_is_refused(tmp_path):
    def enlarge(document):
        document["problem"]["terms"][1]["argument"]["size"] = 10**12

    with pytest.raises(ValueError, match="too large"):
        mo.recheck(tampered("lasso", tmp_path / "huge.cert", enlarge))


@pytest.mark.parametrize("name", PROBLEMS)
def test_any_value_in_any_place_is_refused_or_checked_and_never_crashes(name, tmp_path):
    strays = [None, -1, 0, 10**15, 1e308, "x", [], {}, np.zeros((0, 3)), np.arange(3), np.eye(2)]
    rng, refused = np.random.default_rng(0), 0

    def spoil(document):
        item, key = (places := list(slots(document)))[rng.integers(len(places))]
        item[key] = strays[rng.integers(len(strays))]

    for _ in range(8):
        try:
            found = mo.recheck(tampered(name, tmp_path / "odd.cert", spoil))
        except (Damaged, Unconfirmed):
            refused += 1
        else:
            assert np.isfinite([found.bound, found.objective]).all()
    assert refused


def test_the_callers_precision_is_kept(path, monkeypatch):
    monkeypatch.setattr(ctx, "prec", 20)
    assert mo.recheck(path).gap < 1e-6
    assert ctx.prec == 20


def test_the_checker_imports_only_itself_the_standard_library_numpy_and_flint():
    imported = set()
    for node in (n for file in FOLDER.glob("*.py") for n in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level != 1:
            imported.add(node.module or "..")
    assert imported - sys.stdlib_module_names - {"collections.abc"} == {"numpy", "flint"}


def test_a_copy_of_the_folder_runs_without_mtlopt(path, tmp_path):
    shutil.copytree(FOLDER, tmp_path / "recheck")
    for absent in ("mtlopt", "scipy"):
        (tmp_path / f"{absent}.py").write_text("raise ImportError")
    command = [sys.executable, "-m", "recheck", path.name]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed.strip() == repr(mo.recheck(path))
    tampered("lasso", path, lambda document: document["claim"].update(bound=1e9))
    for file, code in ((path, 1), (tmp_path / "missing.cert", 2), (tmp_path / "scipy.py", 2)):
        run = subprocess.run([*command[:-1], file], cwd=tmp_path, capture_output=True, check=False)
        assert run.returncode == main(["recheck", str(file)]) == code


@pytest.mark.parametrize("first", ["pass", "import mtlopt.recheck.sums"])
def test_the_name_is_callable_however_it_was_first_imported(path, first):
    program = f"{first}\nimport mtlopt as mo, sys\nprint(mo.recheck(sys.argv[1]))"
    printed = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert printed.strip() == repr(mo.recheck(path))


def test_the_command_prints_the_enclosure_and_tells_forged_from_damaged(path, capsys):
    found = mo.recheck(path)
    assert main(["recheck", str(path)]) == 0
    assert f"[{found.bound!r}, {found.objective!r}]" in capsys.readouterr().out
    assert main(["recheck", str(path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["bound"] == found.bound
    tampered("lasso", path, lambda document: document["claim"].update(bound=1e9))
    assert main(["recheck", str(path)]) == 1
    assert "proves only" in capsys.readouterr().err
    path.write_text("x,y\n1,2\n")
    assert main(["recheck", str(path)]) == 2
    assert main(["recheck", str(path.with_name("absent"))]) == 2
