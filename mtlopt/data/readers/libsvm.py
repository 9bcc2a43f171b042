"""LIBSVM text: a target a row, or a list of labels, as the extreme-classification sets have."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from mtlopt.data.readers.read_options import Layout
from mtlopt.data.readers.streams import opened_text
from mtlopt.errors import option

# Each label is a task with a name, though no row may have it.
_MOST_LABELS = 10_000_000
_COUNTS = re.compile(r"\s*(\d+)[ \t]+(\d+)[ \t]+(\d+)[ \t]*\n")
# A line that starts with several labels, or with none.
_LABEL_LIST = re.compile(r"^[ \t]*[^\s,:#]+[,:]", re.MULTILINE)


class LabelMatrix(sp.csr_array):
    """Its columns have names, as a DataFrame's do."""

    columns: list[int]


def libsvm_variables(path: Path, layout: Layout) -> dict[str, Any]:
    """A first line of three counts, of rows, features and labels, means that both start at 0."""
    from sklearn.datasets import load_svmlight_file

    with opened_text(path, layout.encoding, errors="replace") as file:  # only comments hold words
        text = file.read()
    counts = _COUNTS.match(text)
    is_multi_label = bool(counts or _LABEL_LIST.search(text))
    zero_based = bool(counts) or layout.zero_based
    if is_multi_label:
        rows = text[counts.end() if counts else 0 :]
        text = _spelling_empty_rows(rows, int(counts[1]) if counts else None, zero_based)
    try:
        X, y, qid = load_svmlight_file(
            io.BytesIO(text.encode()),
            zero_based=zero_based,
            multilabel=is_multi_label,
            query_id=True,
        )
    except (OverflowError, ValueError) as error:
        remedy = f"pass {option('zero_based', True)}"
        cause = remedy if "index 0" in str(error) else "it is not LIBSVM's format"
        raise ValueError(f"{cause} ({error})") from None
    X = sp.csr_array(X)
    X.eliminate_zeros()
    if counts:
        n_rows, n_features, n_labels = map(int, counts.groups())
        if X.shape[0] != n_rows or X.shape[1] > n_features:
            raise ValueError(
                f"its first line promises {n_rows} rows of {n_features} features, but it holds "
                f"{X.shape[0]} of {X.shape[1]}"
            )
        X.resize(n_rows, n_features)
    if is_multi_label:
        y = _label_matrix(y, n_labels if counts else None)
    return {"X": X, "y": y} | ({"qid": qid} if len(qid) else {})


def is_counted(path: Path, layout: Layout) -> bool:
    with opened_text(path, layout.encoding, errors="replace") as file:
        return _COUNTS.match(file.read(1 << 12)) is not None


def _spelling_empty_rows(text: str, n_rows: int | None, zero_based: bool) -> str:
    """A row with no label and no feature, with a zero in it, since the parser skips blank lines.

    Writers leave it as the one blank that parts labels from features. If an editor has trimmed
    those, the count of rows tells whether blank lines are rows.
    """
    lines = text.split("\n")
    blank = [i for i, line in enumerate(lines[:-1]) if not line.strip()]
    empty = [i for i in blank if lines[i] == " "]
    if n_rows is not None:
        filled = [i for i, line in enumerate(lines) if line.partition("#")[0].strip()]
        lacking = n_rows - len(filled)
        inner = sum(i < filled[-1] for i in blank) if filled else 0
        if lacking != len(empty):
            empty = blank[:lacking] if lacking >= inner else []
    for i in empty:
        lines[i] = " 0:0" if zero_based else " 1:0"
    return "\n".join(lines)


def _label_matrix(lists: list[tuple[float, ...]], n_labels: int | None) -> Any:
    """A 0/1 column for each label that is declared, or else that occurs, named by its number."""
    labels = np.array([label for row in lists for label in row])
    is_valid = (labels >= 0) & (labels < (2**53 if n_labels is None else n_labels))
    if len(odd := labels[~is_valid | (labels != np.floor(labels))]):
        limit = "" if n_labels is None else f" to {n_labels - 1}"
        raise ValueError(
            f"its rows hold lists of labels, but {odd[0]:g} is not a whole number from 0{limit}"
        )
    width = len(np.unique(labels)) if n_labels is None else n_labels
    if width > _MOST_LABELS:
        raise ValueError(f"{width:,} labels are too many: the limit is {_MOST_LABELS:,}")
    names = np.unique(labels).astype(int) if n_labels is None else np.arange(n_labels)
    places = np.repeat(np.arange(len(lists)), list(map(len, lists))), np.searchsorted(names, labels)
    # As booleans, a label that a row lists twice counts once.
    Y = LabelMatrix((np.ones(len(labels), bool), places), (len(lists), width))
    Y.columns = names.tolist()
    return Y
