"""`python -m recheck FILE`, for a copy of this folder."""

import sys

from . import recheck

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m recheck FILE")
    try:
        print(recheck(sys.argv[1]))
    except (OSError, ValueError) as error:
        sys.exit(f"refused: {error}")
