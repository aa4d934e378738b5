"""Compare runs and sweeps, ours or ML-Agents', on one self-contained web page."""

import argparse
import logging
from pathlib import Path

from envs_api.errors import TiltyardError
from envs_api.files import write_atomically
from trainers.cli.playing import add_results_argument
from trainers.storage.layout import seed_runs

log = logging.getLogger(__name__)

_OUR_TITLE = b"<title>Training report</title>"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="ids or folders; * matches any part of an id")
    add("--out", type=Path, default=Path("report.html"), help="default: report.html")
    add("--debug", action="store_true", help="show tracebacks")
    add_results_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    from trainers.experiments.reports.page import render

    out, results, folders = arguments.out, arguments.results_dir, list[Path]()
    if out.exists() and _OUR_TITLE not in out.read_bytes():
        raise TiltyardError(f"{out} exists, and is not a report. Choose another --out.")
    for name in arguments.runs:
        found = [path for path in (results / name, Path(name)) if path.is_dir()][:1]
        found = found or seed_runs(results / name)
        if not found and "*" in name and not Path(name).is_absolute():
            found = sorted(path for path in results.glob(name) if path.is_dir())
        if not found:
            raise TiltyardError(f"There is no run '{name}' here or in {results}. Check its name.")
        folders += found
    write_atomically(out, render(folders).encode(errors="replace"))
    log.info("Wrote %s.", out)
