"""Interactive imitation: expert actions for the states that the learner's policy visits."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from envs_api.steps import Actions
from trainers.rollout.playing import Record
from trainers.rollout.policy import Agents, Policy, PolicyMaker


def labelled(records: Iterator[Record], make_expert: PolicyMaker) -> Iterator[Record]:
    """DAgger (Ross et al., 2011): each record with the action that the expert would have taken.

    Its reward is dropped, since another action earned it.
    """
    teams: dict[str, tuple[Agents, Policy]] = {}
    for record in records:
        name, steps = record.agent.name, record.steps
        if name not in teams:
            teams[name] = Agents(name), make_expert(name, steps.spec)
        agents, expert = teams[name]
        label = agents.decide(expert, np.array([record.agent.worker]), steps).actions
        zeros = np.zeros_like(steps.reward)
        yield record._replace(
            steps=replace(steps, reward=zeros, group_reward=zeros),
            actions=label if len(label) else record.actions,
        )


def interventions(records: Iterator[Record], is_steering: Callable[[], bool]) -> Iterator[Record]:
    """HG-DAgger (Kelly et al., 2019): only the stretches in which a person steered one agent.

    Each becomes an episode, which is truncated where they gave back control.
    """
    was_steering = False
    for record in records:
        steps = record.steps
        steering = is_steering() and not steps.endings
        if steering:
            yield record._replace(first=not was_steering)
        elif was_steering:
            closing = replace(steps, truncated=~steps.terminated)
            yield record._replace(steps=closing, actions=Actions.zeros(steps.spec.actions, 1))
        was_steering = steering
