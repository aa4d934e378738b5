from itertools import groupby

import numpy as np
import pytest

import tiltyard as api
from benchmarks import poker
from benchmarks.hidden_information import exploitability_of
from envs_api.pool import LocalPool
from envs_api.scenes import SCENES
from tests.helpers import TILTYARD, open_game, small
from tests.shipping.games import HANDS, JUMP, WALKOVER
from tiltyard import Actions, TiltyardError
from trainers.rollout.opponents import AgainstOpponents
from trainers.rollout.policy import FunctionPolicy

BY_SEAT, ROCK, PAPER = (f"tests.shipping.games:{name}" for name in ("by_seat", "rock", "paper"))


def against(opponents, steps=3000, env=HANDS, **more):
    return api.train(
        {"default_settings": small(max_steps=steps)}, env=env, against=opponents, seed=1, **more
    )


def test_it_learns_to_beat_a_script_from_every_seat():
    result = against(BY_SEAT, num_envs=3)
    for team in (0, 1):
        played = api.evaluate(result.models["player"], HANDS, against=BY_SEAT, team=team)
        assert played[f"player?team={team}"]["win_rate"] > 0.95
    assert result.history[-1].statistics["Info/is_success"] > 0.9  # the script's is left out


def test_against_several_it_finds_what_serves_against_all():
    """The best answer to either alone wins nothing from the other."""
    against([PAPER, ROCK], 4000)
    for results in api.ladder(["ppo", ROCK, PAPER], HANDS, episodes=50)["ppo"]["against"].values():
        assert results["wins"] - results["losses"] > 25


def test_seats_change_between_games_even_if_one_player_never_moves():
    pool, endings = (
        AgainstOpponents(open_game(WALKOVER), [lambda *_: FunctionPolicy(Actions.idle)], bool),
        [],
    )
    for _ in range(13):
        (exchange,) = pool.receive()
        endings += ((name, *s.reward[s.ends]) for name, s in exchange.steps.items() if s.endings)
        pool.send(0, {name: Actions.idle(s.deciding) for name, s in exchange.steps.items()})
    assert endings == [("cat?team=0", -1), ("mouse?team=0", 1)] * 3


def test_arenas_that_finish_apart_change_seats_and_opponents_at_a_reset():
    met = []

    def opponent(number):
        def make(name, spec):
            return FunctionPolicy(
                lambda steps: met.append((number, name)) or Actions.random(steps, random)
            )

        return make

    random = np.random.default_rng(0)
    pool = AgainstOpponents(
        LocalPool([SCENES["duel"](0, None, False)]), [opponent(0), opponent(1)], bool
    )
    for _ in range(600):
        if pool.wants_reset:
            pool.reset()
        (exchange,) = pool.receive()
        assert set(exchange.steps) <= {"Duel?team=0"}
        pool.send(
            0, {name: Actions.random(s.deciding, random) for name, s in exchange.steps.items()}
        )
    order = [(number, f"Duel?team={team}") for number in (0, 1) for team in (1, 0)]
    assert [pairing for pairing, _ in groupby(met)][:6] == order + order[:2] and pool.pairings == 4


@pytest.mark.slow
def test_auto_learns_against_random_play_in_a_unity_player():
    budget = {"default_settings": {"max_steps": 6000}}
    api.train(budget, auto=True, env=TILTYARD, env_args=["scene", "duel"], against="random", seed=1)
    rated = api.ladder(["ppo", "random"], "scene:duel")["ppo"]
    assert rated["wins"] - rated["losses"] > 120


def test_a_resumed_run_keeps_its_opponents_but_runs_no_script_unasked():
    against("random", 200)
    resumed = against((), 400, resume=True)
    assert "- random" in (resumed.folder / "configuration.yaml").read_text()
    against(ROCK, 600, resume=True)
    with pytest.raises(TiltyardError, match=f"Add --against {ROCK}"):
        against((), 800, resume=True)


def test_what_has_no_opposing_team_is_refused():
    for env in (JUMP, "scene:balance"):
        with pytest.raises(TiltyardError, match="needs an opposing team"):
            against("random", 5000, env, force=True)
    with pytest.raises(TiltyardError, match="both choose the opponents"):
        api.train({"default_settings": {"self_play": {}}}, env=HANDS, against="random", force=True)


def test_the_exact_best_response_gives_the_known_values():
    def uniform(observation, mask):
        return mask / mask.sum()

    def equilibrium(observation, mask):
        """Kuhn's, in which the first player never bets first."""
        seat, card = observation[:2].argmax(), observation[2:5].argmax()
        if mask[poker.FOLD]:
            calls = [0, 1 / 3, 1][card]
            return np.array([1 - calls, calls, 0])
        bets = [1 / 3, 0, 1][card] * seat
        return np.array([0, 1 - bets, bets])

    assert poker.exploitability(poker.KUHN, uniform) == pytest.approx(0.4583, abs=1e-4)
    assert poker.exploitability(poker.LEDUC, uniform) == pytest.approx(2.3736, abs=1e-4)
    assert poker.exploitability(poker.KUHN, equilibrium) == pytest.approx(0, abs=1e-9)


@pytest.mark.slow
def test_self_play_learns_to_bluff():
    """No deterministic policy gives away less than a sixth."""
    budget = {"default_settings": {"max_steps": 60_000}}
    result = api.train(budget, auto=True, env="pettingzoo:benchmarks.poker:Poker", seed=1)
    assert exploitability_of(result.models["player"], poker.KUHN) < 0.1
