"""What only a card can show: its graphs, its random numbers, and whole runs on it."""

import copy
from pathlib import Path

import pytest
import torch

import tiltyard
from benchmarks.swarm import Swarm
from tests.helpers import DISCRETE, HYBRID, Match, Noise, only_learner, score, small, train
from tests.training.tasks import EYE, LEARNED, MEMORY, exported, lit_half
from tests.training.variety import CASES, collect, learn_from, make_learner
from trainers.engine.adam import Adam
from trainers.engine.step import Compute, Step
from trainers.runtime import hardware

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error:RNN module weights")]
CUDA = torch.device("cuda")


def on(device, behavior, game, seed=1, **start):
    sections = {"torch_settings": {"device": device}, "checkpoint_settings": start}
    return train({"default_settings": behavior}, game=game, seed=seed, **sections)


@pytest.fixture(params=["cpu", "cuda"])
def _acting_on_either(request, monkeypatch):
    most = {"cpu": 2**40, "cuda": 0}[request.param]
    monkeypatch.setattr(hardware, "_MOST_WORK_ACTING_ON_CPU", most)


@pytest.mark.parametrize("case", CASES)
def test_graphs_learn_what_eager_steps_do(case, monkeypatch):
    monkeypatch.setattr(Adam, "_step", Adam._step_fused)  # or rounding would tip a sampled choice
    graphed, eager = (make_learner(case, Compute(CUDA, fast)) for fast in (True, False))
    before, collected = copy.deepcopy(eager.actor.state_dict()), collect(graphed)
    for learner in (graphed, eager):
        torch.manual_seed(2)
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            assert learn_from(learner, copy.deepcopy(collected)) > 3
    assert graphed.algorithm.gradient_step.is_taped and not Step.has_warned
    ours, plain = (
        torch.cat([(p.detach() - before[name]).ravel() for name, p in e.actor.named_parameters()])
        for e in (graphed, eager)
    )
    assert (ours - plain).norm() < 0.02 * plain.norm()


@pytest.mark.parametrize("case", ["ppo", "poca"])
def test_an_update_equals_the_cpus(case):
    cpu, cuda = make_learner(case), make_learner(case, Compute(CUDA))
    collected = collect(cpu)
    assert learn_from(cpu, collected) == learn_from(cuda, collected)
    ours, theirs = cuda.algorithm.optimizer.first_moment.cpu(), cpu.algorithm.optimizer.first_moment
    assert (ours - theirs).norm() < 0.02 * theirs.norm()


@pytest.mark.usefixtures("_acting_on_either")
@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("trainer", ["ppo", "xqc"])
@pytest.mark.parametrize("encoder", ["simple", "keypoints"])
def test_a_camera_is_learned_and_the_export_plays_it(trainer, threaded, encoder):
    network = {"vis_encode_type": encoder}
    behavior = small(trainer, max_steps=8000, threaded=threaded, network_settings=network)
    on("cuda", behavior, Match(HYBRID, EYE, lit_half))
    assert score(exported("Match"), Match(HYBRID, EYE, lit_half)) > LEARNED
    assert not Step.has_warned


@pytest.mark.usefixtures("_acting_on_either")
@pytest.mark.parametrize("trainer", ["ppo", "dqn"])
def test_memory_is_learned_and_the_export_plays_it(trainer):
    on("cuda", small(trainer, max_steps=15_000, network_settings=MEMORY), Match(DISCRETE, delay=2))
    assert score(exported("Match"), Match(DISCRETE, delay=2)) > LEARNED
    assert not Step.has_warned


@pytest.mark.parametrize("case", ["ppo-magnet", "xqc-every-sensor", "dqn-memory"])
def test_a_run_moves_between_the_card_and_the_cpu(case):
    make_learner(case)  # for its demonstrations
    spec, behavior = CASES[case]
    if "self_play" not in behavior:
        kept = behavior["hyperparameters"] | {"save_replay_buffer": True}
        behavior = behavior | {"hyperparameters": kept}
    teams, updates = [f"Noise?team={team}" for team in range(1 + ("self_play" in behavior))], [0]
    for leg, device in enumerate(["cuda", "cpu", "cuda"]):
        longer = behavior | {"max_steps": 400 * (leg + 1)}
        learner = only_learner(on(device, longer, Noise(spec, teams), resume=bool(leg)))
        assert learner.first_step >= 400 * leg and learner.policy_version > updates[-1]
        updates.append(learner.policy_version)


def test_the_cards_random_numbers_follow_the_seed_under_auto():
    def seeded_with(seed):
        on("cuda", {"preset": "high-throughput", "max_steps": 20_000}, Match(), seed, force=True)
        return torch.cuda.initial_seed()

    assert seeded_with(1) != seeded_with(2)


@pytest.mark.parametrize("threaded", [False, True])
def test_a_simulator_on_the_card_is_learned(threaded):
    behavior = {"trainer_type": "auto", "max_steps": 2_000_000, "threaded": threaded}
    layer = {"default_settings": behavior, "env_settings": {"action_bounds": [-1, 1]}}
    tiltyard.train(layer | {"torch_settings": {"device": "cuda"}}, env=Swarm(1024, "cuda"), seed=1)
    model = Path("results/ppo")
    (played,) = tiltyard.evaluate(model, env=Swarm(64, "cuda"), episodes=64).values()
    assert played["mean"] > 30 and not Step.has_warned  # random play earns 10
