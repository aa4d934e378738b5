"""A run's folder may be a stranger's. Nothing in it runs, or writes, unless the user names it."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
import yaml

import tiltyard
from envs_api.errors import import_extra
from tests.helpers import TILTYARD, small
from trainers.cli.main import tiltyard as command
from trainers.storage.checkpoints import read_checkpoint

SPY = "open({!r}, 'a').write(__name__ + ' ')\nplain = lambda game: game\n"


@pytest.fixture(params=[True, False], ids=["record", "configuration"])
def downloaded(request, monkeypatch, tmp_path):
    """Changes into a run's folder. Gives a function that edits its game."""
    tiltyard.train({"default_settings": small(max_steps=20)}, env="gym:CartPole-v1")
    monkeypatch.chdir("results/ppo")
    monkeypatch.setattr(sys, "path", list(sys.path))

    def edit(*planted, **env_settings):
        stored = yaml.safe_load((path := Path("configuration.yaml")).read_text())
        stored["env_settings"] |= env_settings
        path.write_text(yaml.safe_dump(stored))
        for file in Path().rglob("*.safetensors"):
            checkpoint = read_checkpoint(file)
            record = checkpoint.state.pop("game_record", None)
            if request.param:
                record["env_settings"] |= env_settings
                checkpoint.state["game_record"] = record
            file.write_bytes(checkpoint.to_bytes())
        for name in planted:
            Path(f"{name}.py").write_text(SPY.format(str(tmp_path / "ran")))

    yield edit
    assert not (tmp_path / "ran").exists(), (tmp_path / "ran").read_text()


@pytest.mark.parametrize("on_the_path", [False, True], ids=["command", "notebook"])
@pytest.mark.parametrize(
    ("planted", "changes"),
    [
        ("supersuit", {"wrappers": ["supersuit:plain"]}),
        ("minigrid", {"env_path": "gym:BabyAI-Planted-v0"}),
        ("shimmy", {"env_path": "gym:GymV26Environment-v0"}),
        ("jax", {"env_path": "gym:phys2d/CartPole-v1"}),
    ],
)
def test_a_file_cannot_stand_in_for_a_missing_package(
    planted, changes, on_the_path, downloaded, monkeypatch
):
    downloaded(planted, **changes)
    if on_the_path:
        monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(tiltyard.TiltyardError):
        tiltyard.evaluate(".", episodes=1)
    with pytest.raises(tiltyard.TiltyardError):
        tiltyard.train(resume=True, results_dir="..")
    if "wrappers" in changes:
        with pytest.raises(tiltyard.TiltyardError):
            tiltyard.load_policy(".").wrap(gymnasium.make("CartPole-v1"))


def test_naming_one_module_allows_that_and_what_it_imports_and_no_other(downloaded):
    downloaded("absent_library", "supersuit", wrappers=["my_wrappers:plain"])
    Path("my_wrappers.py").write_text("def plain(game):\n    import my_helper\n    return game\n")
    Path("my_helper.py").touch()
    assert command(["eval", ".", "--episodes", "1", "--import", "my_wrappers"]) == 0
    assert sys.modules.pop("my_helper")
    with pytest.raises(tiltyard.TiltyardError, match="could not be imported"):
        import_extra("absent_library", "any")
    downloaded(wrappers=["my_wrappers:plain", "supersuit:plain"])
    assert command(["eval", ".", "--episodes", "1", "--import", "my_wrappers"]) == 1
    del sys.modules["my_wrappers"]


@pytest.mark.parametrize(
    "program", [[TILTYARD], [sys.executable, "-m", "tiltyard"]], ids=["", "-m"]
)
@pytest.mark.parametrize("downloaded", [True], indirect=True)
def test_neither_the_command_nor_its_workers_import_from_there(program, downloaded):
    downloaded("numpy", "pickle", "signal", "selectors", "moviepy", "Box2D")
    words = [
        "learn",
        "--run-id",
        "next",
        "--set=default_settings.max_steps=10",
        "--workers",
        "each",
    ]
    subprocess.run([*program, *words, "--env", "gym:CartPole-v1"], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("name", "status"), [("RecordVideo", 0), ("mine:RecordVideo", 0), ("mine:shutil.copy", 1)]
)
def test_a_recorded_wrapper_writes_no_file(name, status, downloaded, tmp_path):
    target = str(tmp_path / "written")
    arguments = {"dst": target} if status else {"video_folder": target}
    downloaded(wrappers=[{name: arguments}], env_args=["render_mode=rgb_array"])
    Path("mine.py").write_text("import shutil\nfrom gymnasium.wrappers import RecordVideo\n")
    sys.modules.pop("mine", None)
    assert command(["eval", ".", "--episodes", "1", "--import", "mine"]) == status
    assert not Path(target).exists()
    sys.modules.pop("mine", None)
