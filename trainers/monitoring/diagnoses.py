"""Why a run is not learning, in plain words, with the setting to change.

A false alarm is a fault. So what healthy runs also show, such as low entropy or actions at their
limits, counts only while the score is stuck.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from trainers.algorithms.parts.update_figures import (
    APPROXIMATE_KL,
    CLIP_FRACTION,
    EXPLAINED_VARIANCE,
)
from trainers.monitoring.vitals import Sense, Vitals
from trainers.networks.actor import Actor
from trainers.networks.preprocessing import Normalizer
from trainers.settings.advice import Advice
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.hyperparameters import OnPolicyHyperparameters

#: Kinds that say only that something has not happened yet, and are void once it does.
SO_FAR = "no episode", "zero reward", "constant reward", "constant input"

_PATIENCE = 20_000, 100_000  # steps: the least and the most, or else half the run
_LONG_EPISODE = 5000  # steps of one agent
_FEW_INPUTS = 32  # in a larger vector, such as of rays or contacts, many seldom change
_LARGE_INPUT, _TINY_SPREAD = 50, 1e-3
_LARGE_KL, _MANY_CLIPPED = 0.5, 0.4
_LOST_SHARE, _LOST_FOR = 0.75, 0.2  # of the score's rise, and of the run so far


@dataclass(frozen=True)
class Checkup:
    settings: BehaviorSettings
    actor: Actor
    vitals: Vitals
    statistics: Mapping[str, float] = field(default_factory=dict)  # since the last summary
    step: int = 0
    updates: int = 0
    is_last: bool = False
    began_untrained: bool = True  # or else a score that does not rise may simply be the best
    has_large_updates: bool = False

    @property
    def has_waited(self) -> bool:
        """Whether what has not happened by now is worth a word."""
        patience = np.clip(self.settings.max_steps / 2, *_PATIENCE)
        return bool(self.vitals.steps >= (1000 if self.is_last else patience))

    @property
    def is_unskilled(self) -> bool:
        """Whether that is known. Under self-play, rewards say nothing of skill."""
        return self.began_untrained and not self.settings.self_play and not self.vitals.has_risen

    @property
    def is_stuck(self) -> bool:
        return self.is_unskilled and len(self.vitals.levels) > 2

    @property
    def lower_rate(self) -> str:
        return f"Lower learning_rate from {self.settings.hyperparameters.learning_rate:g}"


def diagnose(checkup: Checkup) -> Iterator[Advice]:
    for check in (_episodes, _rewards, diagnose_inputs, _updates, _policy, _critic, _score, _gail):
        yield from check(checkup) if checkup.vitals.steps else ()


def _episodes(checkup: Checkup) -> Iterator[Advice]:
    each = (vitals := checkup.vitals).steps // max(len(vitals.agents), 1)
    if not vitals.episodes and (each > _LONG_EPISODE or (checkup.is_last and checkup.has_waited)):
        yield Advice(
            "no episode",
            f"No episode has ended, in {each:,} steps of each agent, so there is no score. Unless "
            "they are meant to be longer, set the agent's Max Step or call EndEpisode(); in "
            "Python, add the wrapper TimeLimit.",
        )


def _rewards(checkup: Checkup) -> Iterator[Advice]:
    settings, vitals = checkup.settings, checkup.vitals
    if vitals.has_group_reward and settings.trainer_type != "poca":
        yield Advice(
            "group reward",
            f"The game pays a group reward, which {settings.trainer_type} adds to each agent's "
            "own. `trainer_type: poca` also works out which member earned it.",
        )
    least, most = vitals.rewards
    is_alone = list(settings.reward_signals) == ["extrinsic"] and not settings.behavioral_cloning
    if least != most or not (is_alone and checkup.has_waited):
        return
    sparse = "if it is only rare, add the signal curiosity or rnd, a curriculum, or --demos"
    if not most:
        yield Advice(
            "zero reward",
            f"The reward has been 0 for all of {vitals.steps:,} steps, so there is nothing to "
            f"learn from. Check that the game pays one; {sparse}.",
        )
    elif (
        len(set(vitals.returns)) == 1
        and vitals.episodes > 4
        and not vitals.has_risen
        and checkup.began_untrained
    ):
        yield Advice(
            "constant reward",
            f"Every step has paid {most:g} and every episode {vitals.returns[0]:g}, so no action "
            f"looks better than another. Check that success changes the reward; {sparse}.",
        )


def diagnose_inputs(checkup: Checkup) -> Iterator[Advice]:
    senses, actor = checkup.vitals.senses, checkup.actor
    is_blind = not any(sense.has_varied for sense in senses)
    for index, (sense, scaler) in enumerate(zip(senses, actor.senses.normalizers, strict=True)):
        sensor, name = sense.sensor, actor.spec.sensor_label(index)
        is_due = is_blind or sensor.is_image or (checkup.has_waited and not sensor.goal)
        if not sense.has_varied and is_due:
            remedy = "Check what the game writes to it"
            remedy += "; under --no-graphics a camera sees nothing" * sensor.is_image
            yield Advice(f"constant input {index}", f"The {name} has never changed. {remedy}.")
        elif sense.has_varied and checkup.has_waited and (stuck := _constant_places(sense)):
            yield Advice(
                f"constant input {index}",
                f"In the {name}, the values at {stuck} have never changed. Check what the game "
                "writes there, or leave them out.",
            )
        if isinstance(scaler, Normalizer):
            yield from _outlier(sense, scaler, name, index)
        elif checkup.settings.trainer_type != "dreamer" and not actor.body.is_normed:
            yield from _scale(sense, name, index)


def _constant_places(sense: Sense) -> list[int]:
    """A flag that is never raised, or a place in a one-hot code, may only be rare."""
    if not (seen := sense.range) or len(seen.least) > _FEW_INPUTS or sense.sensor.goal:
        return []
    constant, is_flag = seen.least == seen.most, np.isin(seen.recent, (0, 1)).all(axis=0)
    if (is_flag & ~constant).any():
        constant &= ~is_flag
    return [int(place) for place in np.flatnonzero(constant)]


def _scale(sense: Sense, name: str, index: int) -> Iterator[Advice]:
    if seen := sense.range:
        sizes, spread = np.abs(seen.recent).mean(axis=0), (seen.most - seen.least).max()
        problem = f"varies by only {spread:.2g}" if 0 < spread < _TINY_SPREAD else ""
        if sizes.max() > _LARGE_INPUT:
            problem = f"has values near {sizes.max():.3g}, at {sizes.argmax()}"
        setting = "normalize"
    elif sense.sensor.is_image and sense.first is not None:
        most, setting = np.abs(sense.first).max(), "normalize_images"
        is_large = sense.sensor.dtype != "uint8" and most > _LARGE_INPUT
        problem = f"has values up to {most:.3g}" if is_large else ""
    else:
        return
    if problem:
        yield Advice(
            f"scale {index}",
            f"The {name} {problem}, and networks learn from inputs near 1. Set "
            f"`network_settings.{setting}: true`.",
        )


def _outlier(sense: Sense, normalizer: Normalizer, name: str, index: int) -> Iterator[Advice]:
    if not (seen := sense.range):
        return
    low, middle, high = np.percentile(seen.recent, [5, 50, 95], axis=0)
    farthest = np.where(seen.most - middle > middle - seen.least, seen.most, seen.least)
    usual, assumed = high - low, 1 / normalizer.scale.cpu().numpy()
    is_flat = (usual > 0) & (assumed > 10 * usual) & (abs(farthest - middle) > 1000 * usual)
    # A value that has settled, as a landed craft's speed does, was once spread over that range.
    for place in np.flatnonzero(is_flat & (abs(farthest - middle) > 20 * assumed))[:1]:
        if abs(farthest[place]) > _LARGE_INPUT:
            yield Advice(
                f"outlier {index}",
                f"In the {name}, the value at {place} is usually {low[place]:.3g} to "
                f"{high[place]:.3g}, but was once {farthest[place]:.3g}. `normalize` now flattens "
                "it to almost nothing. Clamp it in the game, and start a new run.",
            )


def _updates(checkup: Checkup) -> Iterator[Advice]:
    """A skilled policy is sure of itself, and then a few rare actions' ratios can swell the KL."""
    divergence = checkup.statistics.get(APPROXIMATE_KL, 0)
    have_many_moved = checkup.statistics.get(CLIP_FRACTION, 0) > _MANY_CLIPPED
    if divergence > _LARGE_KL and (have_many_moved or checkup.is_unskilled):
        yield Advice(
            "large updates",
            f"Updates are far too large: the policy moves by a KL of {divergence:.2g}, where 0.02 "
            f"is usual. {checkup.lower_rate}, or limit them with max_kl.",
        )


def _policy(checkup: Checkup) -> Iterator[Advice]:
    vitals, tuning = checkup.vitals, checkup.settings.hyperparameters
    if not (checkup.is_stuck or checkup.has_large_updates):
        return
    if vitals.actions and (pinned := (abs(vitals.actions.recent) > 0.99).mean()) > 0.9:
        normalize = " set `normalize: true`," * (not checkup.settings.network_settings.normalize)
        yield Advice(
            "pinned actions",
            f"{pinned:.0%} of continuous actions are at their limits. {checkup.lower_rate},"
            f"{normalize} or lower beta or initial_std.",
        )
    if vitals.entropies and isinstance(tuning, OnPolicyHyperparameters):
        first, now = vitals.entropies
        # A continuous action's entropy is the logarithm of its spread.
        if now < first - 3 if vitals.actions else now < 0.03 * first:
            yield Advice(
                "entropy",
                f"Entropy has collapsed from {first:.2g} to {now:.2g}, so the agent has stopped "
                f"trying anything new. {checkup.lower_rate}, or raise beta from {tuning.beta:g}.",
            )


def _critic(checkup: Checkup) -> Iterator[Advice]:
    settings, statistics = checkup.settings, checkup.statistics
    least, most = checkup.vitals.rewards
    if (
        statistics.get(EXPLAINED_VARIANCE, 1) < 0.02
        and checkup.is_stuck
        and (checkup.is_last or checkup.step > 2 * _PATIENCE[1])  # many runs begin so
        and checkup.updates >= 10
        and least != most
    ):
        yield Advice(
            "blind critic",
            "The critic explains none of the returns, and the score is not rising. The "
            "observations may not show what the reward depends on: add that, or "
            "network_settings.memory. If rewards are far above 1, scale them down.",
        )
    signal = settings.reward_signals.get("extrinsic")
    if not signal or signal.gamma == 1 or not checkup.began_untrained:
        return
    value = statistics.get(
        "Policy/Extrinsic Value Estimate", statistics.get("Policy/Extrinsic Value", 0)
    )
    # Entropy bonuses, shaping and groupmates all add to a value, hence the wide margin.
    possible = (max(-least, most) + 1) * max(abs(signal.strength), 1) / (1 - signal.gamma)
    if abs(value) > 100 * possible:
        yield Advice(
            "diverging critic",
            f"The critic has diverged: it expects {value:.3g}, and no step has paid more than "
            f"{max(-least, most):.3g}. {checkup.lower_rate}, or set max_grad_norm.",
        )


def _score(checkup: Checkup) -> Iterator[Advice]:
    levels = checkup.vitals.levels
    # An early fall often mends itself.
    if len(levels) < 3 or checkup.settings.self_play or not checkup.has_waited:
        return
    best = max(levels, key=lambda level: level.mean)
    earlier = [level for level in levels if level.step <= best.step]
    worst = min(earlier, key=lambda level: level.mean)
    if not (best.is_clearly_above(worst) or not checkup.began_untrained):
        return
    rise = best.mean - worst.mean if checkup.began_untrained else abs(best.mean)
    floor, since = best.mean - _LOST_SHARE * rise, (1 - _LOST_FOR) * checkup.step
    lately = levels[-max(sum(level.step > since for level in levels) + 1, 2) :]
    if all(best.step < x.step and x.mean < floor and best.is_clearly_above(x) for x in lately):
        yield Advice(
            "collapse",
            f"The score has collapsed from {best.mean:.4g}, at step {best.step:,}, to "
            f"{levels[-1].mean:.4g}. The -best.onnx model is from before that. "
            f"{checkup.lower_rate}, or set `learning_rate_schedule: linear`.",
        )


def _gail(checkup: Checkup) -> Iterator[Advice]:
    ours = checkup.statistics.get("Policy/GAIL Policy Estimate", 0.5)
    theirs = checkup.statistics.get("Policy/GAIL Expert Estimate", 0.5)
    if ours < 0.02 and theirs > 0.98 and checkup.has_waited and checkup.is_stuck:
        yield Advice(
            "discriminator",
            "GAIL's discriminator tells every step from the demonstrations, so its reward says "
            "nothing. Check that they were recorded with these sensors. Then lower "
            "reward_signals.gail.learning_rate, or add behavioral_cloning.",
        )
