"""Opening what earlier releases stored. Nothing outside this file knows an old name."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from envs_api.errors import TiltyardError
from trainers.settings.source import read_file
from trainers.storage.layout import CONFIGURATION

#: A first-level name among an algorithm's tensors, and today's.
RENAMED_TENSORS = {"student": "live", "guide": "cloning_regularizer"}
RETIRED_TENSORS = re.compile(r"algorithm\.(novelty|scales\.\w+\.sums|.*\.shaping\.running_sums)")

#: A counter of checkpoint format 1, and the typed state that has taken its place.
RENAMED_COUNTERS = {
    "updates": "progress.updates",
    "cloned_at": "cloning.last_step",
    "seen": "bc.samples",
    "paid_spread": "advantages.paid_spread",
    "most_held": "replay.most_held",
    "paced_steps": "replay.paced_steps",
    "owed": "replay.owed",
    "owed_to_signals": "replay.owed_to_signals",
    "recorded_rewards": "demonstrations.trust",
    "critic_steps": "xqc.critic_steps",
    "scaled_to_demonstrations": "xqc.scaled_to_demonstrations",
    "cloned": "cloning_regularizer.pretraining_steps",
    "faded": "cloning_regularizer.decay",
    "clone_return": "cloning_regularizer.clone_return",
    "clone_episodes": "cloning_regularizer.clone_episodes",
}


def tensor_name(stored: str) -> str:
    """Today's name of one of an algorithm's tensors."""
    first, dot, rest = stored.partition(".")
    return RENAMED_TENSORS.get(first, first) + dot + rest


def without_retired(tensors: dict[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in tensors.items() if not RETIRED_TENSORS.fullmatch(name)}


def upgrade_checkpoint(tensors: dict[str, Any], state: dict[str, Any], path: Path) -> None:
    """From format 1 to 2, in place. ML-Agents' checkpoints are read into format 1."""
    for name in [name for name in tensors if name.startswith("algorithm.")]:
        tensors[f"algorithm.{tensor_name(name.removeprefix('algorithm.'))}"] = tensors.pop(name)
    step, statistics = state["step"], state.pop("vitals", {})
    parts: dict[str, dict[str, Any]] = {"progress": {"step": step}}
    # ML-Agents saves no counters. Its step says how far cloning and replay had come.
    for name, value in state.pop("counters", {"cloned_at": step, "most_held": step}).items():
        if name in RENAMED_COUNTERS:
            part, field = RENAMED_COUNTERS[name].split(".")
            parts.setdefault(part, {})[field] = value
    # Its scores were of training's own episodes, exploration included, and so start over.
    parts["scores"] = {"began_untrained": False, "first_step": step}
    state |= {"parts": parts, "diagnoses": statistics.get("diagnoses", [])}
    if "behavior" in state and "reward_signals" not in state:  # 0.1 left their order out
        with suppress(TiltyardError, KeyError, TypeError, AttributeError):
            run = read_file(path.resolve().parent.parent / CONFIGURATION)
            behavior = run["behaviors"].get(state["behavior"]) or run["default_settings"]
            state["reward_signals"] = list(behavior["reward_signals"])
