"""Checkpoints written by ML-Agents 1.1.0, renamed into ours."""

import json
import logging
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from envs_api.errors import TiltyardError
from trainers.storage.checkpoints import Checkpoint
from trainers.storage.layout import LOGS

log = logging.getLogger(__name__)

LATEST = "checkpoint.pt"
_COPYING_SECONDS = 600  # a copy of a folder dates its files within this, in any order

#: Their networks, as the prefixes of their keys, and where each goes. The first match wins.
_NETWORKS = [
    ("Policy/", "actor."),
    ("Optimizer:critic/", "critic."),
    ("Optimizer:q_network/q1_network.", "q1."),
    ("Optimizer:q_network/q2_network.", "q2."),
    ("Optimizer:value_network/", "value."),
    ("Optimizer:target_network/", "target."),
    ("Module:GAIL/encoder.", "signals.gail.body."),
    ("Module:GAIL/", "signals.gail."),
    ("Module:Curiosity/_state_encoder.", "signals.curiosity.body."),
    ("Module:Curiosity/", "signals.curiosity."),
    ("Module:RND-pred/_encoder.", "signals.rnd.predictor."),
    ("Module:RND-target/_encoder.", "signals.rnd.target."),
]

#: Applied in order to each key. A key renamed to nothing is a constant or a duplicate.
_RENAMES = [
    (r"\.network_body\.", ".body."),
    (r"^actor\.(version_number|\w+_deprecated|\w+_size_vector)$", ""),
    (r"^critic\.(version_number|\w+_deprecated|\w+_size_vector|action_model\..*)$", ""),
    (r"^.*(?<!observation_encoder)\.processors\..*$", ""),
    # Normalisers: the actor's serves its critics too, and each signal has one set.
    (r"^(critic|q1|q2|value|target|signals\.rnd\.target)\..*\.normalizer\..*$", ""),
    (r"\.\w+\.observation_encoder\.processors\.(\d+)\.normalizer\.", r".senses.normalizers.\1."),
    (r"\.running_mean$", ".mean"),
    (r"\.running_variance$", ".squares"),
    (r"\.normalization_steps$", ".count"),
    (r"\.observation_encoder\.", ".encoder."),
    (r"\.processors\.(\d+)\.self_ent_encoder\.seq_layers\.", r".entities.embeddings.\1."),
    (r"\.x_self_encoder\.seq_layers\.", ".entities.own."),
    (r"\.rsa\.", ".entities.attention."),
    (r"\.processors\.(\d+)\.(conv_layers|sequential)\.", r".encoders.\1."),
    (r"\.processors\.(\d+)\.dense(\.0)?\.", r".encoders.\1.DENSE."),
    (r"\._body_endoder\.layers\.\d+\.hypernet\.", ".hyper.generate."),
    (r"\._body_endoder\.(seq_)?layers\.", ".dense."),
    (r"\.lstm\.lstm\.", ".memory.lstm."),
    (r"\.fc_q\.", ".query."),
    (r"\.fc_k\.", ".key."),
    (r"\.fc_v\.", ".value."),
    (r"\.fc_out\.", ".output."),
    (r"\.action_model\._continuous_distribution\.mu\.", ".mean."),
    (r"\.action_model\._continuous_distribution\.log_sigma", ".log_std"),
    (r"\.action_model\._discrete_distribution\.branches\.", ".logits."),
    (r"\.value_heads\.value_heads\.", ".heads."),
    (r"^actor\.heads\..*$", ""),  # a shared critic is stored twice
    (r"\.obs_encoder\.self_ent_encoder\.seq_layers\.", ".observed."),
    (r"\.obs_action_encoder\.self_ent_encoder\.seq_layers\.", ".acted."),
    (r"\.self_attn\.", ".attention."),
    (r"\.linear_encoder\.seq_layers\.", ".dense."),
    (r"\._current_max_agents$", ".most_members"),
    (r"\._estimator\.0\.", ".verdict."),
    (r"\._z_mu_layer\.", ".bottleneck.mean."),
    (r"\._z_sigma$", ".bottleneck.std"),
    (r"\._beta$", ".bottleneck.multiplier"),
    (r"\.inverse_model_action_encoding\.0\.seq_layers\.", ".inverse_model."),
    (r"\.continuous_action_prediction\.", ".continuous."),
    (r"\.discrete_action_prediction\.", ".logits."),
    (r"\.forward_model_next_state_prediction\.0\.seq_layers\.", ".forward_model."),
    (r"\.forward_model_next_state_prediction\.1\.", ".forward_model.2."),
]


def read_mlagents_checkpoint(path: Path) -> Checkpoint:
    """Only tensors and plain containers are read: torch's restricted loader runs no code."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        step = int(content["global_step"]["_GlobalSteps__global_step"])
        flat = {
            f"{network}/{name}": tensor
            for network, tensors in content.items()
            for name, tensor in tensors.items()
            if isinstance(tensor, Tensor)
        }
    except Exception as error:  # torch raises many kinds for a file that is not its own
        raise TiltyardError(
            f"{path} is not an ML-Agents 1.1.0 checkpoint, is damaged, or holds more than weights. "
            "Point init_path at another of the run's .pt files."
        ) from error
    is_poca, is_sac = "Optimizer:adam" in content, "Optimizer:q_network" in content
    tensors = {f"algorithm.{name}": t for name, t in _translate(flat, is_poca).items()}
    trainer_type = "poca" if is_poca else "sac" if is_sac else "ppo"
    heads = "Policy/action_model._discrete_distribution.branches."
    branches = [len(flat[f"{heads}{number}.bias"]) for number in _numbers_after(heads, flat)]
    return Checkpoint(
        tensors, {"step": step, "trainer_type": trainer_type, "branches": branches}, path
    )


def mlagents_checkpoints(folder: Path) -> list[Path]:
    """Newest first, less those of an earlier run that this one overwrote with --force."""
    matches = (re.fullmatch(r".*-(\d+)\.pt", path.name) for path in folder.glob("*.pt"))
    kept: list[Path] = []
    for path in (folder / m[0] for m in sorted(filter(None, matches), key=lambda m: int(m[1]))):
        if not kept or path.stat().st_mtime > kept[-1].stat().st_mtime - _COPYING_SECONDS:
            kept.append(path)
    return [*filter(Path.is_file, [folder / LATEST]), *reversed(kept)]


def newest_mlagents_checkpoint(folder: Path) -> Checkpoint:
    """The newest checkpoint that can be read."""
    for path, older in pairwise(paths := mlagents_checkpoints(folder)):
        try:
            return read_mlagents_checkpoint(path)
        except TiltyardError:
            log.warning("%s cannot be read. Falling back to %s.", path, older.name)
    return read_mlagents_checkpoint(paths[-1])


def fingerprint(behavior_folder: Path) -> int | None:
    """Changes whenever ML-Agents saves in this folder."""
    path = behavior_folder / LATEST
    return zlib.crc32(path.read_bytes()) if path.is_file() else None


def read_mlagents_status(run_folder: Path) -> dict[str, Any]:
    """Its `training_status.json`, which has lessons and ratings. Empty if it is not readable."""
    try:
        status = json.loads((run_folder / LOGS / "training_status.json").read_bytes())
        return {name: entry for name, entry in status.items() if isinstance(entry, dict)}
    except (OSError, ValueError, AttributeError):
        return {}


def lessons_in(status: Mapping[str, Any]) -> dict[str, int]:
    numbers = {name: entry.get("lesson_num") for name, entry in status.items()}
    return {name: number for name, number in numbers.items() if type(number) is int and number >= 0}


def _translate(flat: Mapping[str, Tensor], is_poca: bool) -> dict[str, Tensor]:
    tensors = {}
    for name, tensor in flat.items():
        key = next(
            (ours + name[len(theirs) :] for theirs, ours in _NETWORKS if name.startswith(theirs)),
            "",
        )
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        if key:
            key = key.replace("critic.body.", "critic.") if is_poca else key
            tensors[key] = tensor.reshape(()) if key.endswith(("members", "multiplier")) else tensor
    return _with_normalizers_completed(_with_branches_joined(_renumbered(tensors)))


def _renumbered(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Settle the names that depend on which other layers there are."""
    renamed = {}
    for key, tensor in tensors.items():
        if match := re.fullmatch(r"(.*\.encoders\.\d+\.)DENSE(\.\w+)", key):
            convolutions = _numbers_after(match[1], tensors)
            after = 0 if not convolutions else convolutions[-1] + 2  # its activation, then Flatten
            key = f"{match[1]}{after + 1}{match[2]}"
        elif match := re.fullmatch(r"(.*\.embeddings\.)(\d+)(\..*)", key):
            key = f"{match[1]}{_numbers_after(match[1], tensors).index(int(match[2]))}{match[3]}"
        elif (
            match := re.fullmatch(r"(.*)\.dense\.(\d+)\.bias", key)
        ) and f"{key[:-4]}weight" not in tensors:
            key = f"{match[1]}.hyper.bias"
        renamed[key] = tensor
    return renamed


def _numbers_after(prefix: str, tensors: Mapping[str, Tensor]) -> list[int]:
    matches = (re.match(rf"{re.escape(prefix)}(\d+)\.", key) for key in tensors)
    return sorted({int(match[1]) for match in matches if match})


def _with_branches_joined(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    branches: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for key in list(tensors):
        if match := re.fullmatch(r"actor\.logits\.(\d+)\.(\w+)", key):
            branches[f"actor.logits.{match[2]}"][int(match[1])] = tensors.pop(key)
    return tensors | {
        key: torch.cat([parts[i] for i in sorted(parts)]) for key, parts in branches.items()
    }


def _with_normalizers_completed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    for prefix in [key.removesuffix("squares") for key in tensors if key.endswith(".squares")]:
        tensors[prefix + "shift"] = tensors[prefix + "mean"]
        tensors[prefix + "scale"] = (tensors[prefix + "count"] / tensors[prefix + "squares"]).sqrt()
    return tensors
