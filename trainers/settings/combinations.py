"""Settings that are each valid, and cannot work together."""

from collections.abc import Iterator, Mapping

from trainers.settings.fields import InvalidError
from trainers.settings.hyperparameters import (
    DreamerHyperparameters,
    EpisodeEnds,
    Hyperparameters,
    IMPALAHyperparameters,
    OffPolicyHyperparameters,
    OnPolicyHyperparameters,
    QLearningHyperparameters,
    XQCHyperparameters,
)
from trainers.settings.network import DREAMER_MEMORY, Deviation, NetworkSettings
from trainers.settings.rewards import CloningSettings, SignalSettings


def conflicts(
    tuning: Hyperparameters,
    network: NetworkSettings,
    signals: Mapping[str, SignalSettings],
    time_horizon: int,
    cloning: CloningSettings | None,
) -> Iterator[InvalidError]:
    if cloning and cloning.in_replay and not isinstance(tuning, QLearningHyperparameters):
        yield InvalidError(
            "behavioral_cloning",
            "has in_replay, which only xqc, sac and dqn can use. Remove it, or change the "
            "trainer_type.",
        )
    length = network.sequence_length
    if length > tuning.batch_size:
        yield InvalidError(
            "network_settings",
            f"has a sequence_length of {length}, above the batch_size of {tuning.batch_size}. "
            "Shorten the one or raise the other.",
        )
    if network.autoregressive and isinstance(tuning, OffPolicyHyperparameters):
        yield InvalidError(
            "network_settings",
            "is autoregressive, which only ppo, poca, a2c, appo, impala and bc can learn: the "
            "others treat the branches as independent. Remove it, or change the trainer_type.",
        )
    uses_cpc = isinstance(tuning, OnPolicyHyperparameters) and tuning.cpc_weight
    if uses_cpc and min(length, time_horizon) < 2:
        yield InvalidError(
            "hyperparameters",
            "has a cpc_weight, but that loss predicts from memory. Add network_settings.memory, "
            "with a sequence_length and a time_horizon of 2 or more.",
        )
    if isinstance(tuning, QLearningHyperparameters) and tuning.n_step > time_horizon:
        yield InvalidError(
            "time_horizon",
            f"is {time_horizon}, and cuts every return short of n_step, {tuning.n_step}. "
            "Raise the one or lower the other.",
        )
    if (
        isinstance(tuning, IMPALAHyperparameters)
        and tuning.burn_in
        and not (network.memory and tuning.shared_critic and tuning.vtrace)
    ):
        yield InvalidError(
            "hyperparameters",
            "has a burn_in, which warms up the one memory that actor and critic share. It needs "
            "network_settings.memory, shared_critic and vtrace.",
        )
    if (
        isinstance(tuning, OnPolicyHyperparameters)
        and tuning.end_of_episode_bootstrap is not EpisodeEnds.NONE
        and "discriminator" in signals
    ):
        yield InvalidError(
            "hyperparameters",
            "has end_of_episode_bootstrap, which discards the final observations that the "
            "discriminator scores. Remove one of the two.",
        )
    if isinstance(tuning, XQCHyperparameters) and tuning.batch_size < 8:
        yield InvalidError(
            "hyperparameters", "has too small a batch_size for batch normalisation. Use 64 or more."
        )
    if isinstance(tuning, DreamerHyperparameters):
        if (window := (network.memory or DREAMER_MEMORY).sequence_length) > time_horizon:
            yield InvalidError(
                "time_horizon",
                f"is {time_horizon}, and would cut short what dreamer can learn to remember. "
                f"Raise it to the sequence_length of {window}.",
            )
        yield from _dreamers_conflicts(network, signals, cloning=bool(cloning))


def _dreamers_conflicts(
    network: NetworkSettings, signals: Mapping[str, SignalSettings], *, cloning: bool
) -> Iterator[InvalidError]:
    if cloning:
        yield InvalidError(
            "behavioral_cloning",
            "is not for dreamer, whose actor learns only in imagination. Use the gail signal.",
        )
    if len({signal.gamma for signal in signals.values()}) > 1 or any(
        signal.episodic is False for signal in signals.values()
    ):
        yield InvalidError(
            "reward_signals",
            "must be episodic and share one gamma, since dreamer models their sum.",
        )
    if (network.action_modes or 1) > 1:
        yield InvalidError("network_settings", "has action_modes, which dreamer lacks. Remove it.")
    if network.reads_previous or network.action_std is Deviation.FREE or network.initial_std:
        yield InvalidError(
            "network_settings",
            "sets previous_action, previous_reward, action_std or initial_std. Dreamer always "
            "remembers its actions and varies their spread, and is given no reward in imagination. "
            "Remove it.",
        )
