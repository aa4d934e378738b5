import json

import pytest

from trainers.cli.main import tiltyard


@pytest.fixture
def demo(capsys):
    """Runs `tiltyard demo ...`, and returns its output (parsed, if JSON) or its error."""

    def run(line, *more, status=0):
        capsys.readouterr()
        assert tiltyard(["demo", *line.split(), *more]) == status
        printed = capsys.readouterr()
        return (
            printed.err if status else json.loads(printed.out) if "--json" in line else printed.out
        )

    return run
