"""`python run.py --experiment=covid_cv`; the same as the installed `ctgcn` command."""

import sys

from ctgcn.cli import main

if __name__ == "__main__":
    sys.exit(main())
