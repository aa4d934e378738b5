from dataclasses import replace
from pathlib import Path

import onnx
import pytest

from tests.helpers import (
    DISCRETE,
    Match,
    score,
    small,
    train,
)
from trainers.algorithms.ppo import PPO
from trainers.experiments.policies import OnnxPolicy


class Turncoat(Match):
    """After 3,000 steps it pays at most 0, and for the opposite."""

    played = 0

    def step(self, actions):
        report, self.played = super().step(actions), self.played + len(self.ids)
        if self.played > 3000:
            report[self.name].reward[:] = -report[self.name].reward - 1
        return report


def test_the_best_model_outlasts_a_decline_and_a_resume():
    game, settings = Turncoat(DISCRETE), {"default_settings": small(max_steps=9000)}
    train(settings, game=game)
    best = Path("results/ppo/Match-best.onnx").read_bytes()
    train(
        settings,
        game=game,
        sets=["default_settings.max_steps=10000"],
        checkpoint_settings={"resume": True},
    )
    assert Path("results/ppo/Match-best.onnx").read_bytes() == best
    assert (
        score(OnnxPolicy(Path("results/ppo/Match-best.onnx"), deterministic=True), Match(DISCRETE))
        == 1
    )
    assert int(onnx.load("results/ppo/Match-best.onnx").metadata_props[1].value) <= 3000
    train({"default_settings": small()}, game=game, checkpoint_settings={"force": True})
    assert float(onnx.load("results/ppo/Match-best.onnx").metadata_props[0].value) < 0


def test_a_brief_resume_is_not_scored_on_a_few_lucky_episodes():
    behavior = small(early_stopping={"min_episodes": 200})
    train({"default_settings": behavior}, game=Match())
    best = Path("results/ppo/Match-best.onnx").read_bytes()
    generous = Match()
    generous.step = lambda actions, step=generous.step: {
        n: replace(s, reward=s.reward + 9) for n, s in step(actions).items()
    }
    train(
        {"default_settings": behavior | {"max_steps": 450}},
        game=generous,
        checkpoint_settings={"resume": True},
    )
    assert Path("results/ppo/Match-best.onnx").read_bytes() == best


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("ruined_at", [400, 900, 1400])
def test_the_best_model_is_one_that_played_well_whenever_the_collapse_comes(
    ruined_at, threaded, monkeypatch
):
    train({"default_settings": small(max_steps=3000)}, game=Match(DISCRETE))

    def ruin(self, step):
        if step >= ruined_at:
            self.actor.logits.weight.detach().zero_()
        self.buffer.clear()
        yield

    monkeypatch.setattr(PPO, "update", ruin)
    behavior = small(max_steps=2100, summary_freq=1000, threaded=threaded)
    start = {"run_id": "next", "initialize_from": "ppo"}
    train({"default_settings": behavior}, game=Match(DISCRETE), checkpoint_settings=start)
    best, last = (
        score(
            OnnxPolicy(Path(f"results/next/Match{end}.onnx"), deterministic=True), Match(DISCRETE)
        )
        for end in ("-best", "")
    )
    assert best == 1 and last < 0.3
