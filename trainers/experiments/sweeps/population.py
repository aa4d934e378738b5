"""Population-based training (Jaderberg et al., 2017): the worst take over from the best, and all
but the best try changing their settings.
"""

import math
import shutil
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from attrs import evolve

from trainers.experiments.sweeps import space
from trainers.experiments.sweeps.sweep import Sweep
from trainers.experiments.sweeps.sweep_state import State, Trial
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.hyperparameters import OffPolicyHyperparameters, ProximalHyperparameters
from trainers.settings.source import SettingsError
from trainers.settings.sweep import Range

_DEFAULT_MEMBERS = 8
_ELITE_SHARE, _REPLACEMENT_GAP, _MUTATION_CHANCE = 0.3, 0.1, 0.15
_FACTORS, _DISCOUNT_FACTORS = (1.1, 1.5), (1.01, 1.2)


def elite_size(members: int) -> int:
    return min(math.ceil(_ELITE_SHARE * members), max(members // 2, 1))


def trails(score: float, leader: float) -> bool:
    return leader - score > _REPLACEMENT_GAP * abs(leader)


def perturbed(key: str, value: float, factor: float) -> float:
    return 1 - (1 - value) * factor if key.endswith(".gamma") else value * factor


def mutated(
    parameters: Mapping[str, Any], ranges: Mapping[str, Range], random: np.random.Generator
) -> dict[str, Any]:
    """Numbers only, and none that shapes a network, since the weights must still fit."""
    mutant = dict(parameters)
    for key, span in ranges.items():
        if "network_settings" in key or key.endswith(("encoding_size", "cpc_weight")):
            continue
        if random.random() >= _MUTATION_CHANCE:
            continue
        if not span.choice:
            factor = random.uniform(*(_DISCOUNT_FACTORS if key.endswith(".gamma") else _FACTORS))
            value = perturbed(key, mutant[key], factor ** random.choice([-1, 1]))
            value = min(max(value, span.bounds[0]), span.bounds[1])
            mutant[key] = round(value) if span.int_uniform else float(value)
        elif all(text[0] in "0123456789.-" for text in space.values_in(span)):
            mutant[key] = str(random.choice(space.values_in(span)))
    return mutant


def _is_behind(member: Trial, leader: Trial) -> bool:
    if member.state is State.FAILED:
        return True
    ours, theirs = member.curves[0][-1], leader.curves[0][-1]
    return ours.lessons_left > theirs.lessons_left or trails(ours.score, theirs.score)


def in_rounds(behavior: BehaviorSettings, rounds: int) -> BehaviorSettings:
    """Each round is a run of its own, so what is not saved between them is lost."""
    if behavior.max_steps is None:
        raise SettingsError("pbt divides max_steps into rounds, and there is none. State it.")
    tuning, steps = behavior.hyperparameters, behavior.max_steps // rounds
    if isinstance(tuning, OffPolicyHyperparameters):
        return evolve(behavior, hyperparameters=evolve(tuning, save_replay_buffer=True))
    if isinstance(tuning, ProximalHyperparameters) and steps < 2 * tuning.buffer_size:
        raise SettingsError(
            f"A round of {steps} steps would waste much of a buffer_size of {tuning.buffer_size}. "
            "Lower sweep.rounds or buffer_size, until a round holds two buffers."
        )
    return behavior


class Population:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._settings, self._state = sweep, sweep.settings, sweep.state
        self._members = self._state.trials
        if not self._members:
            optuna = space.load_optuna()
            study = optuna.create_study(sampler=optuna.samplers.RandomSampler(sweep.seed))
            distributions = space.distributions(self._settings.parameters)
            for number in range(self._settings.trials or _DEFAULT_MEMBERS):
                self._members.append(Trial(number, study.ask(distributions).params))

    def run(self) -> None:
        while self._state.rounds_done < self._settings.rounds:
            self._hand_over()
            self._waiting = [m for m in self._members if m.runs_done == self._state.rounds_done]
            self._sweep.on_every_worker(self._work)
            self._sweep.write_best()
            if not self._state.best:  # all failed, so a resume must try this round again
                for member in self._members:
                    member.runs_done = self._state.rounds_done
                return self._sweep.save()
            self._state.rounds_done += 1
            if self._state.rounds_done < self._settings.rounds:
                self._select(np.random.default_rng([self._sweep.seed, self._state.rounds_done]))
            self._sweep.save()

    def _work(self, slot: int) -> None:
        while True:
            with self._sweep.lock:
                if not self._waiting:
                    return
                member = self._waiting.pop(0)
                member.state, member.error = State.RUNNING, None
            rounds = self._settings.rounds
            until, adapt = (member.runs_done + 1) / rounds, partial(in_rounds, rounds=rounds)
            self._sweep.train(slot, member, until=until, adapt=adapt)
            with self._sweep.lock:
                member.runs_done += 1
                if member.state is State.RUNNING:
                    member.state, member.value = State.COMPLETE, member.curves[0][-1].merit
                self._sweep.save()
                outcome = f"{self._state.outcome(member)} in round {member.runs_done}"
                self._sweep.announce(member, outcome)

    def _select(self, random: np.random.Generator) -> None:
        """Only decide. The state is saved before any file moves, so a kill loses nothing."""
        ranked = sorted(self._members, key=lambda member: -member.standing)
        size = elite_size(len(ranked))
        elite = [member for member in ranked[:size] if member.state is State.COMPLETE]
        for member in self._members:
            member.history.append(member.parameters)
        for place, member in enumerate(ranked[len(elite) :], len(elite)):
            leader = elite[random.integers(len(elite))]
            at_the_bottom = place >= len(ranked) - size or member.state is State.FAILED
            if at_the_bottom and _is_behind(member, leader):
                member.donor, member.parameters = leader.number, leader.parameters
                member.curves = [list(leader.curves[0])]
            if member.number:  # the first never mutates, as a reference
                member.parameters = mutated(member.parameters, self._settings.parameters, random)

    def _hand_over(self) -> None:
        """A checkpoint holds the optimisers and normalisers too."""
        for member in self._members:
            if member.donor is None:
                continue
            folder = self._sweep.folder / member.run_name()
            if folder.exists():
                shutil.rmtree(folder)
            shutil.copytree(self._sweep.folder / self._members[member.donor].run_name(), folder)
            member.donor = None
        self._sweep.save()
