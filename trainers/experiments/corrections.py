"""Demonstrations of what to do where a clone goes, rather than where the demonstrator would."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from envs_api.steps import Actions
from trainers.rollout.playing import Record
from trainers.rollout.policy import Agents, Policy, PolicyMaker


def labelled(records: Iterator[Record], make_teacher: PolicyMaker) -> Iterator[Record]:
    """DAgger (Ross et al., 2011): each record with the action that the teacher would have taken.

    Its reward is dropped, since another action earned it.
    """
    teams: dict[str, tuple[Agents, Policy]] = {}
    for record in records:
        name, steps = record.agent.name, record.steps
        if name not in teams:
            teams[name] = Agents(name), make_teacher(name, steps.spec)
        agents, teacher = teams[name]
        label = agents.decide(teacher, np.array([record.agent.worker]), steps).actions
        nothing = np.zeros_like(steps.reward)
        yield record._replace(
            steps=replace(steps, reward=nothing, group_reward=nothing),
            actions=label if len(label) else record.actions,
        )


def taken_over(records: Iterator[Record], is_steering: Callable[[], bool]) -> Iterator[Record]:
    """HG-DAgger (Kelly et al., 2019): only the stretches in which a person steered one agent.

    Each becomes an episode, which is cut short where they handed back.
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
