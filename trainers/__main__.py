"""`python -m trainers` is the `tiltyard` command."""

import sys

from trainers.cli.main import tiltyard

sys.exit(tiltyard())
