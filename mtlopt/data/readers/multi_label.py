"""Which attributes of a multi-label ARFF file are its labels: Mulan's XML, or MEKA's `-C`."""

import re
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from mtlopt.arrays import Array, preview
from mtlopt.data.readers.raw_table import Table
from mtlopt.errors import option

_PRESENCE = {"no": 0.0, "false": 0.0, "yes": 1.0, "true": 1.0}


def declared_labels(path: Path, table: Table) -> list[str]:
    """The labels in the order of the table's columns; none if nothing declares any."""
    return _mulan_labels(path, table) or _meka_labels(path, table)


def fellow_labels(path: Path, table: Table, targets: list[str]) -> set[str]:
    """All the labels, if a target is one of them. They are not known when it is predicted."""
    own = _namesake(path)
    listings = [_listed(own)] if own else []
    if not any(listings):
        for xml in path.parent.glob("*.xml"):
            with suppress(ValueError):  # nothing says that it is about this file
                listings.append(_listed(xml))
    listings.append(frozenset(_meka_labels(path, table)))
    return {name for labels in listings if not labels.isdisjoint(targets) for name in labels}


def label_files(folder: Path) -> list[Path]:
    """Its XML files that list labels."""
    found = []
    for xml in filter(Path.is_file, folder.glob("*.xml")):
        with suppress(ValueError):
            found += [xml] if _listed(xml) else []
    return found


def presence(values: Array) -> Array:
    """A label as 0 and 1, whatever order its YES and NO were declared in."""
    if values.dtype == object and all(x is None or x.lower() in _PRESENCE for x in values):
        return np.array([np.nan if x is None else _PRESENCE[x.lower()] for x in values])
    return values


def _mulan_labels(path: Path, table: Table) -> list[str]:
    """Those of the XML file named like `path`, or else of one that names any of its columns."""
    beside = sorted(path.parent.glob("*.xml"))
    if (own := _namesake(path)) and (labels := _listed(own)):
        found = {own.name: labels}
    else:
        found = {xml.name: x for xml in beside if (x := _listed(xml)) & table.columns.keys()}
    for name, labels in found.items():
        if unknown := sorted(labels - table.columns.keys()):
            raise ValueError(
                f"{name} lists the labels {preview(unknown)}, which {path.name} lacks: correct "
                f"it, or pass {option('target')}"
            )
    if len(set(found.values())) > 1:
        raise ValueError(
            f"{preview(found)} list different labels for {path.name}: pass {option('target')}"
        )
    return [name for labels in set(found.values()) for name in table.columns if name in labels]


def _namesake(path: Path) -> Path | None:
    beside = sorted(path.parent.glob("*.xml"))
    namesakes = [xml for xml in beside if re.match(rf"{re.escape(xml.stem)}[\W_]", path.name)]
    return max(namesakes, key=lambda xml: len(xml.stem), default=None)


def _listed(xml: Path) -> frozenset[str]:
    try:
        elements = ElementTree.parse(xml).iterfind(".//{*}label")
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(
            f"cannot read {xml}: {error}. Mend it, or pass {option('target')} and "
            f"{option('features')}"
        ) from None
    return frozenset(element.get("name", "") for element in elements)


def _meka_labels(path: Path, table: Table) -> list[str]:
    """After a colon in the relation's name, `-C n` marks the first n, and `-C -n` the last n."""
    _, _, options = table.title.partition(":")
    if not (match := re.search(r"(?<!\S)-C\s+(-?\d+)", options)):
        return []
    names, count = list(table.columns), int(match[1])
    if abs(count) >= len(names):
        raise ValueError(
            f"{path.name} declares {abs(count)} labels among {len(names)} attributes: correct it, "
            f"or pass {option('target')} and {option('features')}"
        )
    return names[:count] if count >= 0 else names[count:]
