import re
import shlex
import shutil

import pytest

from tests.helpers import CONFIG, ROOT, curve
from trainers.cli.main import tiltyard


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def block(text, language):
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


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
    shutil.copytree(CONFIG, "config")
    for line in block(page("demonstrations.md"), "sh").splitlines():
        words = shlex.split(line.removeprefix("tiltyard "))
        shorter = (
            ["--set", "behaviors.Balance.max_steps=16000"] if "--initialize-from" in words else []
        )
        assert tiltyard([*words, "--seed", "1", *shorter]) == 0
    assert min(curve("results/tuned/Balance")) > 18


def test_the_python_example(tmp_path):
    exec(block(page("demonstrations.md"), "python"), {})
    assert (tmp_path / "copy.demo").exists()


@pytest.mark.parametrize(
    "path", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(path):
    links = re.findall(r"\]\(([^)#:]+)[)#]", path.read_text(encoding="utf-8"))
    assert [link for link in links if not (path.parent / link).exists()] == []
