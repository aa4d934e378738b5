import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest

from envs_api.scenes import SCENES
from tests.helpers import open_game, random_actions
from tiltyard import ActionSpec, TiltyardError


def mean_score(scene, *, expert):
    """Of team 0, against random play if there is another team."""
    random, report = np.random.default_rng(0), scene.reset()
    totals, scores = defaultdict(float), []
    for _ in range(450):
        actions = {}
        for name, steps in report.items():
            ours = name.endswith("=0")
            for row, agent in enumerate(steps.agent_id if ours else ()):
                totals[agent] += (steps.group_reward if scene.grouped else steps.reward)[row]
                scores += [totals.pop(agent)] if row < steps.endings else []
            deciding = steps.deciding
            actions[name] = (
                scene.expert(deciding) if expert and ours else random_actions(deciding, random)
            )
        report = scene.step(actions)
    return np.mean(scores)


@pytest.mark.parametrize("scene", SCENES.values())
def test_the_expert_solves_each_scene_and_random_play_is_far_off(scene):
    assert (
        mean_score(scene(), expert=False)
        < scene.solved / 2
        < scene.solved
        <= mean_score(scene(), expert=True)
    )


@pytest.mark.parametrize(
    ("name", "agents", "shape", "actions"),
    [
        ("balance", 12, (8,), ActionSpec(2)),
        ("limbs", 20, (243,), ActionSpec(39)),
        ("grid", 9, (3, 64, 84), ActionSpec(0, (5,))),
    ],
)
def test_scenes_have_the_shapes_of_unitys_examples(name, agents, shape, actions):
    (steps,) = SCENES[name]().reset().values()
    assert (steps.observations[0].shape, steps.spec.actions) == ((agents, *shape), actions)


def test_hallway_decides_irregularly_and_sometimes_only_ends():
    scene, sizes = SCENES["hallway"](agents=2), set()
    report = scene.reset()
    for _ in range(200):
        report = scene.step({name: scene.expert(steps.deciding) for name, steps in report.items()})
        sizes.update(len(steps.deciding) for steps in report.values())
    assert sizes == {0, 1, 2}


def test_an_agents_episodes_do_not_depend_on_how_many_others_play():
    few, many = (next(iter(SCENES["balance"](5, agents).reset().values())) for agents in (2, 30))
    assert (few.observations[0] == many.observations[0][:2]).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["scene:coop", "--agents", "4"], "multiple of 3"),
        (["scene:coop", "-x"], "--agents"),
        (["scene:cop"], "'coop'"),
    ],
)
def test_mistakes_are_named(arguments, cause):
    with pytest.raises(TiltyardError, match=cause):
        open_game(*arguments)


def test_environments_and_settings_load_without_torch():
    imports = "import sys, envs_api.opening, envs_api.demos, trainers.cli.learn, trainers.cli.demo"
    assert (
        subprocess.run(
            [sys.executable, "-c", f"{imports}; sys.exit('torch' in sys.modules)"]
        ).returncode
        == 0
    )
