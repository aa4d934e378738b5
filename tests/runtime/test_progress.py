"""One progress, from steps, minutes or a plateau."""

import itertools

import numpy as np
import pytest

from tests.helpers import DISCRETE, Match, curve, only_learner, small, train
from tiltyard import TiltyardError
from trainers.engine.progress import Progress, ProgressState
from trainers.experience.scores import Score, ScoreHistory
from trainers.settings.behavior import BehaviorSettings, StoppingSettings

pytestmark = pytest.mark.usefixtures("show_progress")

UNTIL = {"behavior": "Match", "measure": "progress", "threshold": 0.1}
LESSONS = [{"name": "A", "value": 0, "completion_criteria": UNTIL}, {"name": "B", "value": 1}]
CURRICULUM = {"environment_parameters": {"x": {"curriculum": LESSONS}}}
RESUME = {"checkpoint_settings": {"resume": True}}


class Timed(Match):
    """Each exchange takes a second of the progress's clock."""

    seconds = 1

    def __init__(self, stop_after=None):
        super().__init__(DISCRETE)
        self.left = itertools.count() if stop_after is None else iter(range(stop_after))

    def step(self, actions):
        if next(self.left, None) is None:
            raise KeyboardInterrupt
        Timed.seconds += 1
        return super().step(actions)


@pytest.fixture(autouse=True)
def _clock(monkeypatch):
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: Timed.seconds)})
    monkeypatch.setattr("trainers.engine.progress.time", clock)


@pytest.mark.parametrize("max_steps", [None, 10**7])
def test_minutes_drive_every_schedule_and_the_curriculum(max_steps):
    tuning = {"learning_rate_schedule": "linear", "exploration_fraction": 0.5}
    behavior = small("dqn", max_steps=max_steps, hyperparameters=tuning, summary_freq=320)
    behavior["early_stopping"] = {"max_minutes": 2}
    run = train({"default_settings": behavior}, CURRICULUM, game=Timed())
    rates, chances = (
        curve("results/ppo/Match", f"Policy/{n}") for n in ("Learning Rate", "Exploration")
    )
    assert rates[0] > 2.5e-3 and rates[-1] < 5e-4 and run.curriculum.lesson_numbers == {"x": 1}
    assert chances[0] > 0.7 and chances[-1] == pytest.approx(0.01)


def test_a_stopped_run_has_the_rest_of_its_minutes_and_a_finished_one_gets_them_anew():
    behavior = {"default_settings": small(max_steps=None, early_stopping={"max_minutes": 2})}
    stopped = only_learner(train(behavior, game=Timed(stop_after=80)))
    assert stopped.progress.at(stopped.step) == pytest.approx(2 / 3, abs=0.03)
    finished = only_learner(train(behavior, game=Timed(), **RESUME))
    assert finished.progress.state.seconds == pytest.approx(120, abs=2)
    rates = curve("results/ppo/Match", "Policy/Learning Rate")
    assert rates == sorted(rates, reverse=True) and rates[-1] < 3e-4
    longer = only_learner(train(behavior, game=Timed(), **RESUME))
    assert longer.progress.state.seconds == pytest.approx(240, abs=4)


def test_with_no_budget_a_plateau_drives_them(monkeypatch, caplog):
    monkeypatch.setattr("trainers.engine.progress._PLATEAU_STEPS", 1000)
    behavior = {"trainer_type": "dqn", "summary_freq": 200, "auto": True}
    run = train({"default_settings": behavior}, CURRICULUM, game=Match(DISCRETE))
    assert run.curriculum.lesson_numbers == {"x": 1} and curve("results/ppo/Match")[-1] > 0.8
    assert "its score has not improved" in caplog.text and "has since fallen to 0" in caplog.text


@pytest.mark.parametrize(
    ("behavior", "sections", "cause"),
    [
        (small(), {}, "a linear learning_rate_schedule"),
        (small("dqn"), {}, "exploration_fraction"),
        (small("sac"), CURRICULUM, "the curriculum of 'x'"),
        (small("sac", even_checkpoints=True), {}, "even_checkpoints"),
        ({"trainer_type": "dqn", "auto": True, "early_stopping": None}, {}, "exploration_fraction"),
    ],
)
def test_what_needs_a_budget_is_refused_without_one(behavior, sections, cause):
    with pytest.raises(TiltyardError, match=f"no budget.*{cause}.*--minutes"):
        train({"default_settings": behavior | {"max_steps": None}}, sections, game=Match(DISCRETE))


@pytest.mark.parametrize(
    ("reward", "earliest", "latest"),
    [
        (lambda step: min(step, 20_000) / 1000, 55_000, 75_000),
        (lambda step: min(step, 200_000) * 1000, 330_000, 380_000),
        (lambda step: 10 * (step > 150_000), 250_000, 350_000),
        (lambda step: 0.2 if step < 3000 else min(step, 100_000) / 10_000 - 6, 150_000, 200_000),
        (lambda step: 0, 360_000, 900_000),
    ],
    ids=["quick", "slow and huge", "late", "after a dip", "never"],
)
def test_a_plateau_is_judged_by_the_scores_own_history(reward, earliest, latest):
    stopping, random = StoppingSettings(plateau=True, cooldown=0.2), np.random.default_rng(0)
    progress = Progress(BehaviorSettings(max_steps=None, early_stopping=stopping), ProgressState())
    scores, state, shares, cooled = ScoreHistory(), progress.state, [], []
    while not progress.follow(scores, awaits_reward=False):
        shares.append(progress.at(state.step))
        cooled.append(progress.cooled(state.step))
        state.step += 2000
        returns = reward(state.step) + random.normal(0, 0.3, 20)
        scores.add(Score.of(returns.tolist(), state.step), stopping)
    assert earliest <= state.step <= latest and progress.at(state.step) == 1
    assert shares == sorted(shares) and 0.2 < shares[len(shares) // 2] < 0.8
    assert cooled[len(cooled) * 3 // 4] < 1e-9 and 0.75 < cooled[-1] <= 1
