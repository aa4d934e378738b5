"""`python -m trainers` is the `tiltyard` command."""

from trainers.cli.main import tiltyard_script

tiltyard_script()
