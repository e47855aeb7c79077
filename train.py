"""The same as `uedlab train`."""

import sys

from uedlab.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
