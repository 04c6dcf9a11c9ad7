"""`python -m lsbh_gpu` is the `lsbh` command."""

import sys

from lsbh_gpu.cli.app import main

if __name__ == "__main__":
    sys.exit(main())
