"""`python -m tiltyard` is the `tiltyard` command."""

import sys

if not sys.flags.safe_path:  # Python has put the current folder first, and it may be a stranger's
    del sys.path[0]

from trainers.cli.main import tiltyard_script

tiltyard_script()
