"""`python -m recheck FILE`, for a copy of this folder. Its exit codes are `mtlopt recheck`'s."""

import sys

from . import recheck
from .verdicts import Unconfirmed

if __name__ == "__main__":
    try:
        if len(sys.argv) != 2:
            raise ValueError("the usage is python -m recheck FILE")
        print(recheck(sys.argv[1]))
    except (OSError, ValueError) as error:
        print(f"refused: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, Unconfirmed) else 2)
