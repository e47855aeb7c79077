"""The same as `uedlab eval`."""

import sys

from uedlab.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
