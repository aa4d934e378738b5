"""Say where an .onnx model came from."""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    parser.add_argument("--json", action="store_true")


def run(arguments: argparse.Namespace) -> None:
    from trainers.rollout.saved_actors import read_model
    from trainers.storage.origin import origin_of

    origin = origin_of(read_model(arguments.model), arguments.model)
    if arguments.json:
        print(json.dumps(origin, indent=2))
        return
    for key, value in origin.items():
        if isinstance(value, dict):
            value = ", ".join(f"{name} {_short(each)}" for name, each in value.items())
        print(f"{key}: {_short(value)}")


def _short(value: object) -> object:
    return "unknown" if value is None else f"{value:.4g}" if isinstance(value, float) else value
