import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.helpers import CONFIG, ROOT, TILTYARD, curve, free_port, start
from trainers.cli.main import tiltyard
from trainers.settings.loading import load_settings


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(text):
    """As arguments of `tiltyard`."""
    lines = (line for block in blocks(text, "sh") for line in block.splitlines())
    words = (shlex.split(line, comments=True) for line in lines)
    return [w[w[0] == "tiltyard" :] for w in words if w and w[0] in ("learn", "tiltyard")]


@pytest.fixture(autouse=True)
def _scripts_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(TILTYARD).parent), prepend=os.pathsep)


def test_every_message_in_the_troubleshooting_page_is_in_the_source():
    sources = (
        path for package in ("envs_api", "trainers") for path in (ROOT / package).rglob("*.py")
    )
    source = re.sub(
        r'"\s*\n\s*f?"', "", "".join(path.read_text(encoding="utf-8") for path in sources)
    )
    first_cells = re.findall(r"^\| (`.*?`) \|", page("troubleshooting.md"), re.MULTILINE)
    messages = [message for cell in first_cells for message in re.findall("`(.*?)`", cell)]
    assert len(messages) > 20 and [m for m in messages if m not in source] == []


def test_the_path_from_a_recording_to_a_tuned_model():
    for words in commands(page("demonstrations.md")):
        shorter = ["--set=behaviors.Balance.max_steps=16000"] * ("--initialize-from" in words)
        assert tiltyard([*words, "--seed", "1", *shorter]) == 0
    assert min(curve("results/tuned/Balance")) > 18
    # Its last summary may have only early failures, since the episodes that succeed are still open.
    assert tiltyard(["eval", "taught", "--episodes", "24", "--require", "reward>18"]) == 0


@pytest.mark.slow
def test_the_experiments():
    for words in commands(page("experiments.md")):
        assert tiltyard([*words, *["--set=sweep.trials=2"] * (words[0] == "sweep")]) == 0
    assert Path("Balance.onnx").exists() and Path("report.html").exists()


@pytest.mark.slow
def test_shipping_a_bot(capsys):
    for words in commands(page("shipping.md")):
        assert tiltyard(words) == 0
    assert "skill: asked 0.3" in capsys.readouterr().out and Path("worst.gif").exists()
    assert tiltyard(["eval", "medium.onnx", "--require", "timed_out>=0.9"]) == 3


def test_a_scene_as_the_editor_and_as_a_player():
    (as_editor, as_player), port = commands(page("environments.md")), str(free_port())
    shorter = ["--set=behaviors.Balance.max_steps=100"]
    with start(*as_editor, "--mlagents-port", port):
        assert tiltyard([*as_player[:2], *shorter, "--editor-port", port]) == 0
    assert tiltyard([*as_player[:2], *shorter, *as_player[2:]]) == 0


def test_the_readmes_commands():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    first = re.search(r"bin/(learn .*)", readme)[1].split()
    assert tiltyard([*first, "--seed", "1"]) == 0 and curve("results/first/Balance")[-1] >= 18
    shutil.copy(CONFIG / "ppo/balance.yaml", "config.yaml")
    for words in commands(readme):
        if words[:2] == ["learn", "config.yaml"]:  # these need Unity
            words.append("--print-config")
        elif words[0] == "learn":
            words.append("--set=default_settings.max_steps=2000")
        assert tiltyard(words) == 0


@pytest.mark.parametrize(
    "example", blocks(page("python.md"), "python"), ids=["train", "wrap", "demo"]
)
def test_the_python_examples(example):
    assert "assert" in example
    exec(example, {})


def test_every_settings_file_and_example_loads():
    examples = [
        block for path in (ROOT / "docs").glob("*.md") for block in blocks(page(path.name), "yaml")
    ]
    for number, text in enumerate(examples):
        Path(f"{number}.yaml").write_text(text)
    for path in (*Path().glob("*.yaml"), *CONFIG.rglob("*.yaml")):
        load_settings([path])
    assert examples


def test_a_users_own_file_comes_before_the_bundled_one():
    Path("config/ppo").mkdir(parents=True)
    Path("config/ppo/balance.yaml").write_text("behaviors: {Mine: {}}")
    assert list(load_settings([Path("config/ppo/balance.yaml")]).behaviors) == ["Mine"]


@pytest.mark.parametrize(
    "path", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(path):
    links = re.findall(r"\]\(([^)#:]+)[)#]", path.read_text(encoding="utf-8"))
    assert [link for link in links if not (path.parent / link).exists()] == []
