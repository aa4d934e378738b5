"""Check the install, the device and the ports, and any configuration or game given.

It takes the same files and flags as `learn`, and writes nothing.
"""

import argparse
import json

from trainers.cli.learn import add_settings_arguments, resolve_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(arguments: argparse.Namespace) -> int:
    from trainers.experiments.doctor import check_everything

    findings = []
    for finding in check_everything(lambda: resolve_settings(arguments)):
        findings.append(finding)
        if not arguments.json:
            mark = "WARN" if finding.is_warning else "ok  " if finding.ok else "FAIL"
            print(f"{mark}  {finding.subject}: {finding.detail}", flush=True)
    if arguments.json:
        print(json.dumps([finding._asdict() for finding in findings], indent=2))
    return 0 if all(finding.ok for finding in findings) else 1
