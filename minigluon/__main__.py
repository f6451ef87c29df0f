"""`python -m minigluon`."""

import sys

from minigluon.cli import main

if __name__ == "__main__":
    sys.exit(main())
