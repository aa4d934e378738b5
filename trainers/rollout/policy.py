"""Acting: from the steps of an exchange to the actions that answer it."""

import logging
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np
import torch

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec
from envs_api.steps import Actions, Array, Steps
from trainers.engine.recording import require_recordable
from trainers.engine.step import Compute, Results, Step, Tensors
from trainers.experience import keys, previous
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.keys import Key
from trainers.experience.slots import AgentSlots, SlotAssignment, with_room
from trainers.networks.actor import NEXT_MEMORY, Actor
from trainers.rollout.exploration import HeldActions

log = logging.getLogger(__name__)


class Policy(Protocol):
    memory_size: int
    reads_previous: bool

    def __call__(
        self, steps: Steps, memory: Array, previous: Array | None = None
    ) -> Mapping[str, Array]:
        """For deciding rows: CONTINUOUS, DISCRETE and NEXT_MEMORY as needed, and whatever else."""

    def reseed(self, seed: int) -> None:
        """Make its random choices from here on depend on `seed` alone."""


#: Makes the policy of a full behavior name, once its spec is known.
PolicyMaker = Callable[[str, BehaviorSpec], Policy]


class ActorPolicy:
    """Acts with an actor's live weights."""

    def __init__(
        self, actor: Actor, compute: Compute, *, deterministic: bool, training: bool = False
    ) -> None:
        self.actor, self.memory_size = actor, actor.memory_size
        self.reads_previous = actor.senses.reads_previous
        self.deterministic = deterministic or (actor.greedy and not training)
        self._step = Step(self._act, compute)

    def _act(self, batch: Tensors) -> Results:
        require_recordable(self.actor)
        return self.actor.act(batch, deterministic=self.deterministic)

    def __call__(
        self, steps: Steps, memory: Array, previous: Array | None = None
    ) -> Mapping[str, Array]:
        inputs = {keys.observation(i): values for i, values in enumerate(steps.observations)}
        inputs[keys.ACTION_MASK], inputs[keys.MEMORY] = steps.action_mask, memory
        if previous is not None:
            inputs[keys.PREVIOUS] = previous
        rows, results = len(steps), self._step.arrays(AgentBuffer(inputs))
        return {name: array[:rows].copy() for name, array in results.items()}

    def reseed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)


class FunctionPolicy:
    memory_size, reads_previous = 0, False

    def __init__(self, choose: Callable[[Steps], Actions]) -> None:
        self._choose = choose

    def __call__(
        self, steps: Steps, memory: Array, previous: Array | None = None
    ) -> Mapping[str, Array]:
        actions = self._choose(steps)
        return {keys.CONTINUOUS: actions.continuous, keys.DISCRETE: actions.discrete}

    def reseed(self, seed: int) -> None:
        """The function's own random choices cannot be reached."""


class RandomPolicy(FunctionPolicy):
    def __init__(self, seed: int) -> None:
        super().__init__(lambda steps: Actions.random(steps, self._random))
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)


class Decision(NamedTuple):
    assignment: SlotAssignment  # of every row
    actions: Actions  # of the deciding rows, as are the columns
    columns: dict[Key, Array]


class Agents:
    """The agents of one team, in all copies of the game, with the memory of each."""

    def __init__(self, name: str) -> None:
        self.name, self.slots = name, AgentSlots()
        self._memory: Array | None = None
        self._last_actions = np.zeros((0, 1), np.float32)
        self._held: HeldActions | None = None
        self._warned_of_masks = False
        #: The worker and id of each agent whose exploring episode the last `decide` saw end.
        self.ended_exploring: set[tuple[int, int]] = set()

    def decide(
        self, policy: Policy, workers: Array, steps: Steps, exploration: float | None = None
    ) -> Decision:
        """One policy call for all the rows that ask for a decision. `exploration` scales the
        chance of held random actions.
        """
        steps.require_finite(self.name)
        ending = steps.ends
        assignment = slots, first = self.slots.assign(workers, steps.agent_id, ending)
        if steps.spec.actions.branches:
            self._reopen_closed_branches(steps, ending)
        self.ended_exploring = set()
        if ending.any():
            if self._held:
                rows = ending & self._held.explores(slots)
                pairs = zip(workers[rows].tolist(), steps.agent_id[rows].tolist(), strict=True)
                self.ended_exploring = set(pairs)
            steps, slots, first = steps[~ending], slots[~ending], first[~ending]
        actions = Actions.zeros(steps.spec.actions, len(steps))
        if not len(steps):
            return Decision(assignment, actions, {})
        memory = self._recall(policy.memory_size, slots, first)
        last = self._previous(steps, slots, first) if policy.reads_previous else None
        columns = {Key(name): values for name, values in policy(steps, memory, last).items()}
        if self._memory is not None:
            self._memory[slots], columns[keys.MEMORY] = columns.pop(Key(NEXT_MEMORY)), memory
        actions.continuous = columns.get(keys.CONTINUOUS, actions.continuous)
        actions.discrete = columns.get(keys.DISCRETE, actions.discrete)
        if exploration is not None:
            self._held = self._held or HeldActions(steps.spec.actions, _new_random())
            columns[keys.EXPLORING], columns[keys.HOLD_BEGINS] = self._held.apply(
                actions, steps, slots, first, exploration
            )
        if last is not None:
            columns[keys.PREVIOUS] = last
            taken = actions.continuous, actions.discrete
            self._last_actions[slots] = previous.encode(steps.spec.actions, *taken, steps.reward)
        if not np.isfinite(columns.get(keys.LOG_PROBS, actions.continuous)).all():
            raise TiltyardError(
                f"{self.name}: the policy's output is not finite, so it was not sent to the game. "
                "Set `normalize: true` if observations are large, or lower the learning_rate."
            )
        return Decision(assignment, actions, columns)

    def _recall(self, size: int, slots: Array, first: Array) -> Array:
        if not size:
            return np.empty((len(slots), 0), np.float32)
        held = np.zeros((0, size), np.float32) if self._memory is None else self._memory
        self._memory = with_room(held, self.slots.size)
        self._memory[slots[first]] = 0
        return np.asarray(self._memory[slots])

    def _previous(self, steps: Steps, slots: Array, first: Array) -> Array:
        held = with_room(self._last_actions, previous.width(steps.spec.actions), axis=1)
        self._last_actions = with_room(held, self.slots.size)
        last = self._last_actions[slots]
        last[:, -1] = steps.reward.clip(-1, 1)  # it has only now arrived
        last[first] = 0
        return np.asarray(last)

    def _reopen_closed_branches(self, steps: Steps, ending: Array) -> None:
        for branch, part in enumerate(steps.spec.actions.branch_slices):
            closed = ~steps.action_mask[:, part].any(axis=1)
            if not closed.any():
                continue
            steps.action_mask[closed, part] = True
            if not self._warned_of_masks and (agents := steps.agent_id[closed & ~ending]).size:
                self._warned_of_masks = True
                log.warning(
                    "%s: agent %d masks every choice of branch %d, so all are allowed instead. "
                    "Leave at least one open.",
                    *(self.name, agents[0], branch),
                )


def _new_random() -> np.random.Generator:
    """Seeded by torch's stream, as all other acting is."""
    return np.random.default_rng(int(torch.randint(2**31, ())))
