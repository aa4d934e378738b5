import shutil
import sys
from pathlib import Path

import gymnasium
import pytest


@pytest.fixture(autouse=True)
def _own_module(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("games.py"), tmp_path / "mine.py")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mine", None)
    gymnasium.registry.pop("Old-v0", None)
