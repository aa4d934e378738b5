"""The settings of a resumed `auto` run: what it chose, what is stated now, and a new budget."""

import math
from collections.abc import Mapping
from typing import Any

from trainers.settings.auto import choose
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.budget import BUDGET_KEYS
from trainers.settings.hyperparameters import OffPolicyHyperparameters
from trainers.settings.source import merge
from trainers.settings.structure import Structurer, unstructure
from trainers.settings.survey import Machine, Survey

_OFF = {"plateau": False, "cooldown": 0}  # which, as defaults of ours, are not written out


def amended(
    earlier: BehaviorSettings, now: BehaviorSettings, resumed: Mapping[str, Any]
) -> BehaviorSettings:
    """`resumed` is the checkpoint's state, if there is one."""
    kept, stopping = unstructure(earlier), now.stated.get("early_stopping") or {}
    # A limit that is used up gives way to a stated one of the other kind.
    if resumed and "max_minutes" in stopping and resumed["step"] >= (earlier.max_steps or math.inf):
        kept["max_steps"] = None
    if (
        resumed.get("parts", {}).get("progress", {}).get("stopped_early")
        and "max_steps" in now.stated
    ):
        kept.get("early_stopping", {})["max_minutes"] = None
    if "reward_signals" in now.stated:  # which is the whole set
        kept["reward_signals"] = {s: kept["reward_signals"].get(s, {}) for s in now.reward_signals}
    return Structurer().structure(merge(kept, now.stated), BehaviorSettings)


def resized(
    now: BehaviorSettings,
    stated: Mapping[str, Any],
    old_budget: Mapping[str, Any],
    survey: Survey,
    machine: Machine,
) -> tuple[BehaviorSettings, dict[str, Any]]:
    """What the old budget sized follows the new one, unless the user has stated or edited it.

    Also gives the changes.
    """
    present = unstructure(now)
    if _limits(old_budget) == _limits(present) or now.trainer_type == "bc":
        return now, {}
    fixed = {key: value for key, value in stated.items() if key not in BUDGET_KEYS}
    fixed |= {"auto": True, "trainer_type": now.trainer_type}

    def chosen_for(budget: Mapping[str, Any]) -> Any:
        behavior = Structurer().structure(fixed | _limits(budget), BehaviorSettings)
        return unstructure(choose(behavior, survey, machine, present["network_settings"])[0])

    changes = _changes(chosen_for(old_budget), chosen_for(present), present)
    if isinstance(
        now.hyperparameters, OffPolicyHyperparameters
    ):  # it keeps all, and learns at once
        (tuning := changes.get("hyperparameters", {})).pop("buffer_init_steps", None)
        if tuning.get("buffer_size", math.inf) < now.hyperparameters.buffer_size:
            del tuning["buffer_size"]
    return Structurer().structure(merge(merge(present, changes), stated), BehaviorSettings), changes


def _limits(budget: Mapping[str, Any]) -> dict[str, Any]:
    """A budget as a user would have stated it."""
    stopping = budget.get("early_stopping") or {}
    limits = {} if budget["max_steps"] is None else {"max_steps": budget["max_steps"]}
    if stopping.get("max_minutes") is not None:
        return limits | {"early_stopping": {"max_minutes": stopping["max_minutes"]}}
    return limits if limits or stopping.get("plateau") else {"early_stopping": None}


def _changes(old: Any, new: Any, present: Any) -> dict[str, Any]:
    """Where `old` and `new` differ, and `present` still has the old value."""
    changes: dict[str, Any] = {}
    for key in {**old, **new}:
        values = [each.get(key, _OFF.get(key)) for each in (old, new, present)]
        if any(isinstance(value, Mapping) for value in values):
            inner = _changes(*(value or {} for value in values))
            changes |= {key: inner} if inner else {}
        elif values[0] == values[2] != values[1] and values[1] is not None:
            changes[key] = values[1]
    return changes
