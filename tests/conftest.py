import os
import signal
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from trainers.engine.step import Step
from trainers.runtime.hardware import keep_freed_memory

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=int(os.environ.get("TILTYARD_EXAMPLES", 60)),
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
torch.set_num_threads(1)
keep_freed_memory()  # as `learn` does
# A shell's background job ignores Ctrl+C, and processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):  # likewise under nohup
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
    # Long tests first, so that no worker is left alone with one at the end.
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def _scratch_directory(tmp_path, monkeypatch):
    """Every test runs in an empty folder, with a fixed seed."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    monkeypatch.setattr(Step, "has_warned", False)


@pytest.fixture(autouse=True)
def _no_card_unless_marked(request, monkeypatch):
    """A card changes what `auto` chooses, and how results are rounded."""
    if torch.cuda.is_available() and not request.node.get_closest_marker("cuda"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def corpus():
    folder = Path(os.environ.get("TILTYARD_CORPUS", "missing"))
    if not (folder / "configs.json").is_file():
        pytest.skip("TILTYARD_CORPUS does not name the folder of real users' files")
    return folder


@pytest.fixture
def show_progress(caplog):
    caplog.set_level("INFO")
