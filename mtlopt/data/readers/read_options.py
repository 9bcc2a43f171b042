"""How a file is laid out, where the file itself cannot say."""

import numbers
from dataclasses import dataclass
from typing import Any

from mtlopt.arrays import boolean, one_of
from mtlopt.errors import option

FORMATS = (
    "csv", "arff", "mat", "npz", "libsvm", "parquet", "xlsx", "stata", "spss", "sas", "xpt", "r",
    "points",
)  # fmt: skip


@dataclass(frozen=True)
class Layout:
    """The options that every reader takes. `read` documents them."""

    format: str | None = None
    separator: str | None = None
    decimal: str = "."
    thousands: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    encoding: str = "utf-8-sig"
    sheet: str | int | None = None
    zero_based: bool = False

    def __post_init__(self) -> None:
        if self.format is not None:
            one_of(self.format, "format", FORMATS)
        for name in ("separator", "decimal", "thousands"):
            mark = getattr(self, name)
            if mark is not None and not (isinstance(mark, str) and len(mark) == 1):
                raise ValueError(f"{name} must be one character, not {mark!r}")
        boolean(self.zero_based, "zero_based")
        if self.decimal == self.thousands:
            raise ValueError(f"decimal and thousands are both {self.decimal!r}")
        if self.header is not None and not isinstance(self.header, bool):
            raise ValueError(
                f"header must be True or False, not {self.header!r}: {option('skip_rows')} skips "
                "lines"
            )
        if not isinstance(self.skip_rows, numbers.Integral) or self.skip_rows < 0:
            raise ValueError(f"skip_rows must be a count of lines, not {self.skip_rows!r}")

    def changes(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {name: x for name, x in vars(self).items() if x != getattr(Layout, name)}

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Layout":
        for name in options:
            one_of(name, "option", cls.__dataclass_fields__)
        return cls(**options)
