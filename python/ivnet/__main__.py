"""``python -m ivnet`` is the ``ivnet`` command."""

import sys

from ivnet.cli import main

if __name__ == "__main__":
    sys.exit(main())
