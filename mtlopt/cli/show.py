"""`mtlopt show`."""

import warnings
from pathlib import Path
from typing import Any

import typer

from mtlopt.atomic import replacing
from mtlopt.cli.output import ExitCode, check_outputs, print_json, text_file, write_csv
from mtlopt.models.storage import load

_PICTURES = ("png", "svg", "pdf")


def run(
    model_file: Path,
    coefficients: Path | None,
    plot: Path | None,
    kind: str | None,
    part: str | None,
    as_json: bool,
) -> int:
    check_outputs((coefficients, plot), model_file)
    if plot is None and (kind or (part and coefficients is None)):
        raise ValueError("--kind goes with --plot, and --part with --plot or --coefficients")
    if plot:
        check_picture(plot)
    model = load(model_file)
    # Both are made before either is written, so that a mistake leaves no file.
    table = model.named_weights(part) if coefficients else None
    if plot:
        write_picture(model.plot(kind, part=part), plot)
    if coefficients and table is not None:
        _write_table(table, coefficients)
    if as_json:
        print_json(model.summary().to_dict())
    else:
        typer.echo(model.summary())
    return ExitCode.PASS


def _write_table(table: Any, path: Path) -> None:
    columns = zip(table.columns.tolist(), table.to_numpy().T.tolist(), strict=True)
    with text_file(path) as out:
        write_csv([("feature", table.index.tolist()), *columns], out)


def check_picture(path: Path) -> None:
    """Refuse, before any work, a figure that could not be drawn or saved."""
    if path.suffix[1:].lower() not in _PICTURES:
        raise ValueError(f"cannot write {path}: a plot is one of {', '.join(_PICTURES)}")
    import mtlopt.summaries.canvas  # noqa: F401  (names the extra, if Matplotlib is missing)


def write_picture(figure: Any, path: Path) -> None:
    with replacing(path) as scratch, warnings.catch_warnings(record=True) as caught:
        figure.savefig(scratch, format=path.suffix[1:].lower(), dpi=150)
    # Matplotlib warns once for each letter.
    lacking = "Matplotlib's font lacks some letters of the names"
    texts = (lacking if "Glyph" in str(each.message) else str(each.message) for each in caught)
    for text in dict.fromkeys(texts):
        warnings.warn(text, stacklevel=1)
