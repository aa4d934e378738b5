"""What the manual shows, which later releases keep working. All other names may change."""

import inspect
import re
import subprocess
import sys
from functools import reduce

import pytest

import tiltyard
from tests.helpers import ROOT
from tiltyard import demos, extend, wrappers
from trainers.cli.main import COMMANDS
from trainers.cli.main import tiltyard as command

MANUAL = "".join(page.read_text(encoding="utf-8") for page in sorted(ROOT.glob("docs/*.md")))
PUBLIC = {
    tiltyard: "ActionSpec Actions BehaviorSpec ObservationSpec Policy Steps Summary TiltyardError "
    "TrainingResult evaluate export export_self_contained ladder load_policy model_info train",
    demos: "DemoWriter Recording read_demo write_demo",
    extend: "Adam Algorithm Hyperparameters LoggedRun Logger RewardSignal SignalSettings Step "
    "UpdateBuffer keys setting",
    wrappers: "FloatProperties SideChannel UnityEnv UnityParallelEnv UnityVectorEnv",
}
OTHER_PROGRAMS_FLAGS = {"--logdir", "--slow", "--no-deps"}


@pytest.mark.parametrize("module", PUBLIC, ids=lambda module: module.__name__)
def test_the_public_names_are_those_of_the_manual(module):
    assert sorted(module.__all__) == PUBLIC[module].split()
    for name in module.__all__:
        assert getattr(module, name) and re.search(rf"\b{name}\b", MANUAL), name


def test_functions_take_the_arguments_that_the_manual_lists():
    names = (
        "train|evaluate|load_policy|export|export_self_contained|ladder|model_info|Policy\\.\\w+"
    )
    listed = re.findall(rf"`({names})\(([\w*, ]+)\)`", MANUAL)
    assert len(listed) >= 8
    for name, arguments in listed:
        signature = inspect.signature(reduce(getattr, name.split("."), tiltyard))
        taken = [parameter for parameter in signature.parameters if parameter != "self"]
        assert arguments.replace("*", "").split(", ") == taken, name


def test_plug_ins_have_the_columns_that_the_manual_lists():
    columns = "CONTINUOUS RAW_CONTINUOUS DISCRETE LOG_PROBS REWARD TERMINATED TRUNCATED LOSS_MASK"
    for name in [*columns.split(), "observation", "following"]:
        assert hasattr(extend.keys, name) and f"`{name}" in MANUAL


def test_every_flag_in_the_manual_exists(capsys):
    demo_commands = "record", "replay", "info", "merge", "trim", "convert"
    for words in [[], *([name] for name in COMMANDS), *(["demo", name] for name in demo_commands)]:
        with pytest.raises(SystemExit):
            command([*words, "--help"])
    flag = r"(?<![\w-])--[a-z][\w-]*"
    known = set(re.findall(flag, capsys.readouterr().out)) | OTHER_PROGRAMS_FLAGS
    for script in ROOT.glob("benchmarks/*.py"):
        known.update(re.findall(rf'add_argument\(\s*"({flag})', script.read_text(encoding="utf-8")))
    assert set(re.findall(flag, MANUAL)) - known == set()


def test_environments_and_settings_load_without_torch():
    modules = "tiltyard.demos, tiltyard.wrappers, envs_api.opening, trainers.cli.learn"
    check = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
