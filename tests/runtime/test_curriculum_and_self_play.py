import pytest
import torch

from tests.helpers import Noise, small, spec_of, train
from trainers.runtime.curriculum import Curriculum
from trainers.settings.loading import load_settings


def lessons(*criteria):
    staged = [
        {"name": f"L{i}", "value": i, "completion_criteria": {"behavior": "A", **c}}
        for i, c in enumerate(criteria)
    ]
    return {"curriculum": [*staged, {"name": "Last", "value": len(staged)}]}


def curriculum(**parameters):
    return Curriculum(
        load_settings([{"environment_parameters": parameters}]).environment_parameters, seed=100
    )


def test_seeds_count_up_through_all_lessons_unless_stated():
    own = {"sampler_type": "uniform", "sampler_parameters": {"seed": 7}}
    samplers = curriculum(a=lessons({}), b=own, c=1).samplers()
    assert [sampler.seed for sampler in samplers.values()] == [100, 7, 102]
    assert samplers["b"].for_stream(0) == samplers["b"] != samplers["b"].for_stream(1)


def test_a_reward_lesson_needs_its_episodes_and_smooths_over_them():
    plan = curriculum(
        x=lessons({"threshold": 0.9, "min_lesson_length": 3, "require_reset": True}), fixed=5
    )
    assert plan.observe("A", [1, 1], 0) is None and plan.obstacle("x") == "2 of 3 episodes played"
    assert (
        plan.observe("A", [1], 0) is None
        and plan.obstacle("x") == "reward is 0.75, and must pass 0.9"
    )
    assert plan.observe("A", [], 0) is None and plan.observe("B", [9] * 9, 0) is None
    advance = plan.observe("A", [1], 0)
    assert (list(advance.samplers), advance.samplers["x"].arguments, advance.reset) == (
        ["x"],
        (1,),
        True,
    )
    assert plan.observe("A", [9] * 9, 1) is None


def test_a_progress_lesson_moves_one_at_a_time_and_empties_the_store():
    plan = curriculum(
        x=lessons(
            *({"measure": "progress", "threshold": t, "min_lesson_length": 1} for t in (0.1, 0.2))
        )
    )
    assert plan.observe("A", [0], 0.1) is None
    assert plan.observe("A", [], 0.9) and plan.observe("A", [], 0.9) is None
    assert plan.observe("A", [0], 0.9) and plan.lesson_numbers == {"x": 2}


@pytest.fixture
def _no_evaluations(monkeypatch):
    """For tests that count the game's resets and exchanges."""
    monkeypatch.setattr("trainers.runtime.loop.EvaluationGames.evaluate", lambda *_, **__: False)


@pytest.mark.usefixtures("_no_evaluations")
def test_a_new_lesson_reaches_the_game_with_the_reset_it_asks_for():
    game, criteria = (
        Noise(spec_of(), names=("A?team=0",)),
        {"measure": "progress", "threshold": 0.5, "require_reset": True},
    )
    train(
        {"default_settings": small(), "environment_parameters": {"x": lessons(criteria)}}, game=game
    )
    assert (game.parameters.draw("x"), game.resets) == (1, 2)


@pytest.mark.usefixtures("_no_evaluations")
def test_asymmetric_teams_take_turns_and_only_the_learning_one_counts_steps():
    game = Noise(spec_of(), names=("A?team=0", "B?team=1"))
    self_play = {"save_steps": 50, "team_change": 200, "swap_steps": 20, "window": 2}
    run = train({"default_settings": small(self_play=self_play)}, game=game)
    a, b = (behavior.learner for behavior in run.behaviors.values())
    assert (a.step, b.step, game.resets) == (448, 420, 4)  # turns of 224 steps: A, B, A, B
    assert a.policy_version >= 2 and b.policy_version >= 2
    for learner in (a, b):
        assert len(learner.snapshots.ring) == 2 and learner.snapshots.elo != 1200
    assert not torch.equal(
        a.snapshots.ring[0].weights["mean.weight"], b.snapshots.ring[0].weights["mean.weight"]
    )


@pytest.mark.parametrize(("together_steps", "exchanges"), [(0, 1), (800, 0.6)])
@pytest.mark.usefixtures("_no_evaluations")
def test_teams_that_learn_together_need_less_of_the_game(together_steps, exchanges, monkeypatch):
    game, steps = Noise(spec_of(), names=("A?team=0", "A?team=1")), []
    monkeypatch.setattr(game, "step", lambda a, step=game.step: steps.append(a) or step(a))
    self_play = {"team_change": 100, "together_steps": together_steps}
    run = train({"default_settings": small(max_steps=3000, self_play=self_play)}, game=game)
    assert len(steps) * len(steps[0]["A?team=0"]) / 3000 == pytest.approx(exchanges, rel=0.2)
    assert run.behaviors["A"].learner.snapshots.elo != 1200
