"""`python -m shaderloom`."""

import sys

from shaderloom.cli import main

if __name__ == "__main__":
    sys.exit(main())
