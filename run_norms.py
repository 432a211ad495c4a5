"""`dacbert norms` as a script, for `python` or `accelerate launch`."""

import sys

from dacbert.cli import main

if __name__ == "__main__":
    main(["norms", *sys.argv[1:]])
