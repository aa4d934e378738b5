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
from trainers.engine.context import Context
from trainers.experience.scores import Score
from trainers.monitoring.run_statistics import RunStatistics, SensorStatistics
from trainers.networks.actor import Actor
from trainers.networks.preprocessing import Normalizer
from trainers.settings.advice import Advice
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.hyperparameters import OnPolicyHyperparameters
from trainers.settings.rewards import BONUSES

#: Kinds that are void once they no longer hold.
SO_FAR = (
    "collapse",
    "timeouts",
    "no success",
    "no episode",
    "zero reward",
    "constant reward",
    "constant input",
)

_PATIENCE = 20_000, 100_000  # steps: the least and the most, or else half the run
_LONG_EPISODE = 5000  # steps of one agent
_FEW_INPUTS = 32  # in a larger vector, such as of rays or contacts, many seldom change
_LARGE_INPUT, _TINY_SPREAD = 50, 1e-3
_LARGE_KL, _MANY_CLIPPED = 0.5, 0.4
_STUCK_STEPS = 3000
_MOST_EPISODES = 0.9
_FALLEN_FOR = 0.2  # of the run so far


@dataclass(frozen=True)
class Evidence:
    context: Context
    actor: Actor
    seen: RunStatistics
    statistics: Mapping[str, float] = field(default_factory=dict)  # since the last summary
    collapse: tuple[Score, Score] | None = None  # the best policy's score, and the newest's
    is_last: bool = False
    has_large_updates: bool = False

    @property
    def settings(self) -> BehaviorSettings:
        return self.context.settings

    @property
    def step(self) -> int:
        return self.context.progress.state.step

    @property
    def has_waited(self) -> bool:
        """Whether what has not happened by now is worth a word."""
        patience = _PATIENCE[self.context.progress.at(self.step) < 0.5]
        return self.seen.steps >= (1000 if self.is_last else patience)

    @property
    def is_unskilled(self) -> bool:
        """Whether that is known. Under self-play, rewards say nothing of skill."""
        scores = self.context.scores
        return scores.began_untrained and not self.settings.self_play and not scores.has_risen

    @property
    def is_stuck(self) -> bool:
        return self.is_unskilled and self.context.scores.count > 2 and self.step >= _STUCK_STEPS

    @property
    def has_settled(self) -> bool:
        """Whether it mostly waits out its episodes, though rewards differ."""
        seen, scores = self.seen, self.context.scores
        mostly_waits = sum(seen.recent_timeouts) > _MOST_EPISODES * len(seen.recent_timeouts) > 0
        # A score rises, too, as an agent learns to avoid penalties by doing nothing.
        only_survives = (
            seen.episodes - seen.timeouts > len(seen.recent_timeouts)
            and bool(scores.latest and scores.latest.mean <= 0 < seen.rewards[1])
            and scores.gained_at < (1 - _FALLEN_FOR) * self.step
            and not self.settings.self_play
        )
        return mostly_waits and (self.is_stuck or only_survives) and len(set(seen.rewards)) > 1

    @property
    def never_succeeds(self) -> bool:
        """By the game's own account."""
        return bool(self.seen.successes) and not any(self.seen.successes.values())

    @property
    def lower_rate(self) -> str:
        return f"Lower learning_rate from {self.settings.hyperparameters.learning_rate:g}"


def diagnose(evidence: Evidence) -> Iterator[Advice]:
    for check in (
        _no_update,
        _episodes,
        _rewards,
        _timeouts,
        diagnose_inputs,
        _updates,
        _policy,
        _critic,
        _score,
        _gail,
    ):
        yield from check(evidence) if evidence.seen.steps else ()


def _no_update(evidence: Evidence) -> Iterator[Advice]:
    if evidence.is_last and evidence.context.progress.state.updates == evidence.seen.first_update:
        yield Advice(
            "no update",
            f"No update happened in {evidence.seen.steps:,} steps. Train for longer, or update "
            "more often.",
        )


def _episodes(evidence: Evidence) -> Iterator[Advice]:
    each = (seen := evidence.seen).steps // max(len(seen.agents), 1)
    if not seen.episodes and (each > _LONG_EPISODE or (evidence.is_last and evidence.has_waited)):
        yield Advice(
            "no episode",
            f"No episode has ended, in {each:,} steps of each agent, so there is no score. Unless "
            "they are meant to be longer, set the agent's Max Step or call EndEpisode(); in "
            "Python, add the wrapper TimeLimit.",
        )


def _rewards(evidence: Evidence) -> Iterator[Advice]:
    settings, seen = evidence.settings, evidence.seen
    if seen.has_group_reward and settings.trainer_type != "poca":
        yield Advice(
            "group reward",
            f"The game pays a group reward, which {settings.trainer_type} adds to each agent's "
            "own. `trainer_type: poca` also works out which member earned it.",
        )
    least, most = seen.rewards
    lasting = settings.reward_signals.keys() - (BONUSES if settings.trainer_type == "xqc" else ())
    is_alone = lasting == {"extrinsic"} and not settings.behavioral_cloning
    if least != most or not (is_alone and evidence.has_waited):
        return
    bonus = "the signal curiosity or rnd, " * (len(settings.reward_signals) == 1)
    sparse = f"if it is only rare, add {bonus}a curriculum, or --demos"
    if not most:
        yield Advice(
            "zero reward",
            f"The reward has been 0 for all of {seen.steps:,} steps, so there is nothing to "
            f"learn from. Check that the game pays one; {sparse}.",
        )
    elif (
        len(set(seen.returns)) == 1
        and seen.episodes > 4
        and not evidence.context.scores.has_risen
        and evidence.context.scores.began_untrained
    ):
        yield Advice(
            "constant reward",
            f"Every step has paid {most:g} and every episode {seen.returns[0]:g}, so no action "
            f"looks better than another. Check that success changes the reward; {sparse}.",
        )


def _timeouts(evidence: Evidence) -> Iterator[Advice]:
    seen, remedy = evidence.seen, "give --demos, or a curriculum that starts easy"
    if not evidence.has_waited:
        return
    if evidence.never_succeeds:
        yield Advice(
            "no success",
            f"No episode has succeeded: {min(seen.successes, key=len)} has been 0 throughout. "
            f"To show the agent the way, {remedy}.",
        )
    elif evidence.has_settled:
        yield Advice(
            "timeouts",
            f"{np.mean(seen.recent_timeouts):.0%} of episodes have timed out lately, and the score "
            f"is not rising. If success ends an episode, the agent has not found it: {remedy}.",
        )


def diagnose_inputs(evidence: Evidence) -> Iterator[Advice]:
    sensors, actor = evidence.seen.sensors, evidence.actor
    is_blind = not any(observed.has_varied for observed in sensors)
    for index, (observed, scaler) in enumerate(zip(sensors, actor.senses.normalizers, strict=True)):
        sensor, name = observed.sensor, actor.spec.sensor_label(index)
        is_due = is_blind or sensor.is_image or (evidence.has_waited and not sensor.goal)
        if not observed.has_varied and is_due:
            remedy = "Check what the game writes to it"
            remedy += "; under --no-graphics a camera sees nothing" * sensor.is_image
            yield Advice(f"constant input {index}", f"The {name} has never changed. {remedy}.")
        elif observed.has_varied and evidence.has_waited and (stuck := _constant_places(observed)):
            yield Advice(
                f"constant input {index}",
                f"In the {name}, the values at {stuck} have never changed. Check what the game "
                "writes there, or leave them out.",
            )
        if isinstance(scaler, Normalizer):
            yield from _outlier(observed, scaler, name, index)
        elif evidence.settings.trainer_type != "dreamer" and not actor.body.is_normed:
            yield from _scale(observed, name, index)


def _constant_places(observed: SensorStatistics) -> list[int]:
    """A flag that is never raised, or a place in a one-hot code, may only be rare."""
    if not (values := observed.range) or len(values.least) > _FEW_INPUTS or observed.sensor.goal:
        return []
    constant, is_flag = values.least == values.most, np.isin(values.recent, (0, 1)).all(axis=0)
    if (is_flag & ~constant).any():
        constant &= ~is_flag
    return [int(place) for place in np.flatnonzero(constant)]


def _scale(observed: SensorStatistics, name: str, index: int) -> Iterator[Advice]:
    if values := observed.range:
        sizes, spread = np.abs(values.recent).mean(axis=0), (values.most - values.least).max()
        problem = f"varies by only {spread:.2g}" if 0 < spread < _TINY_SPREAD else ""
        if sizes.max() > _LARGE_INPUT:
            problem = f"has values near {sizes.max():.3g}, at {sizes.argmax()}"
        setting = "normalize"
    elif observed.sensor.is_image and observed.first is not None:
        most, setting = np.abs(observed.first).max(), "normalize_images"
        is_large = observed.sensor.dtype != "uint8" and most > _LARGE_INPUT
        problem = f"has values up to {most:.3g}" if is_large else ""
    else:
        return
    if problem:
        yield Advice(
            f"scale {index}",
            f"The {name} {problem}, and networks learn from inputs near 1. Set "
            f"`network_settings.{setting}: true`.",
        )


def _outlier(
    observed: SensorStatistics, normalizer: Normalizer, name: str, index: int
) -> Iterator[Advice]:
    if not (values := observed.range):
        return
    low, middle, high = np.percentile(values.recent, [5, 50, 95], axis=0)
    farthest = np.where(values.most - middle > middle - values.least, values.most, values.least)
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


def _updates(evidence: Evidence) -> Iterator[Advice]:
    """A skilled policy is sure of itself, and then a few rare actions' ratios can swell the KL."""
    divergence = evidence.statistics.get(APPROXIMATE_KL, 0)
    have_many_moved = evidence.statistics.get(CLIP_FRACTION, 0) > _MANY_CLIPPED
    if divergence > _LARGE_KL and (have_many_moved or evidence.is_unskilled):
        yield Advice(
            "large updates",
            f"Updates are far too large: the policy moves by a KL of {divergence:.2g}, where 0.02 "
            f"is usual. {evidence.lower_rate}, or limit them with max_kl.",
        )


def _policy(evidence: Evidence) -> Iterator[Advice]:
    seen, tuning = evidence.seen, evidence.settings.hyperparameters
    if not (evidence.is_stuck or evidence.has_large_updates):
        return
    if seen.actions and (pinned := (abs(seen.actions.recent) > 0.99).mean()) > 0.9:
        normalize = " set `normalize: true`," * (not evidence.settings.network_settings.normalize)
        yield Advice(
            "pinned actions",
            f"{pinned:.0%} of continuous actions are at their limits. {evidence.lower_rate},"
            f"{normalize} or lower beta or initial_std.",
        )
    if seen.entropies and isinstance(tuning, OnPolicyHyperparameters):
        first, now = seen.entropies
        # A continuous action's entropy is the logarithm of its spread.
        if now < first - 3 if seen.actions else now < 0.03 * first:
            yield Advice(
                "entropy",
                f"Entropy has collapsed from {first:.2g} to {now:.2g}, so the agent has stopped "
                f"trying anything new. {evidence.lower_rate}, or raise beta from {tuning.beta:g}.",
            )


def _critic(evidence: Evidence) -> Iterator[Advice]:
    settings, statistics = evidence.settings, evidence.statistics
    least, most = evidence.seen.rewards
    if (
        statistics.get(EXPLAINED_VARIANCE, 1) < 0.02
        and evidence.is_stuck
        and not (evidence.has_settled or evidence.never_succeeds)  # which would explain it
        and (evidence.is_last or evidence.step > 2 * _PATIENCE[1])  # many runs begin so
        and evidence.context.progress.state.updates >= 10
        and least != most
    ):
        yield Advice(
            "blind critic",
            "The critic explains none of the returns, and the score is not rising. The "
            "observations may not show what the reward depends on: add that, or "
            "network_settings.memory. If rewards are far above 1, scale them down.",
        )
    signal = settings.reward_signals.get("extrinsic")
    if not signal or signal.gamma == 1 or not evidence.context.scores.began_untrained:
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
            f"{max(-least, most):.3g}. {evidence.lower_rate}, or set max_grad_norm.",
        )


def _score(evidence: Evidence) -> Iterator[Advice]:
    if not (evidence.collapse and evidence.has_waited):
        return
    best, newest = evidence.collapse
    if evidence.is_last or best.step < (1 - _FALLEN_FOR) * evidence.step:  # many mend themselves
        yield Advice(
            "collapse",
            f"The score has collapsed from {best.mean:.4g}, at step {best.step:,}, to "
            f"{newest.mean:.4g}. The exported model is from before that. "
            f"{evidence.lower_rate}, or set `learning_rate_schedule: linear`.",
        )


def _gail(evidence: Evidence) -> Iterator[Advice]:
    ours = evidence.statistics.get("Policy/GAIL Policy Estimate", 0.5)
    theirs = evidence.statistics.get("Policy/GAIL Expert Estimate", 0.5)
    if ours < 0.02 and theirs > 0.98 and evidence.has_waited and evidence.is_stuck:
        yield Advice(
            "discriminator",
            "GAIL's discriminator tells every step from the demonstrations, so its reward says "
            "nothing. Check that they were recorded with these sensors. Then lower "
            "reward_signals.gail.learning_rate, or add behavioral_cloning.",
        )
