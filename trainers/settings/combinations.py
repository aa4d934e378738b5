"""Settings that are each valid, and cannot work together."""

from collections.abc import Iterator, Mapping

from trainers.settings.fields import InvalidError
from trainers.settings.hyperparameters import (
    DreamerHyperparameters,
    Hyperparameters,
    IMPALAHyperparameters,
    OffPolicyHyperparameters,
    OnPolicyHyperparameters,
    QLearningHyperparameters,
)
from trainers.settings.network import Deviation, NetworkSettings
from trainers.settings.rewards import SignalSettings


def conflicts(
    tuning: Hyperparameters,
    network: NetworkSettings,
    signals: Mapping[str, SignalSettings],
    time_horizon: int,
    *,
    cloning: bool,
) -> Iterator[InvalidError]:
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
    if isinstance(tuning, OnPolicyHyperparameters) and tuning.cpc_weight and length < 2:
        yield InvalidError(
            "hyperparameters",
            "has a cpc_weight, but that loss predicts from memory. Add network_settings.memory, "
            "with a sequence_length of 2 or more.",
        )
    if isinstance(tuning, QLearningHyperparameters) and tuning.n_step > time_horizon:
        yield InvalidError(
            "time_horizon",
            f"is {time_horizon}, and cuts every return short of n_step, {tuning.n_step}. "
            "Raise the one or lower the other.",
        )
    burns_in = isinstance(tuning, IMPALAHyperparameters) and tuning.burn_in
    if burns_in and not (network.memory and getattr(tuning, "shared_critic", False)):
        yield InvalidError(
            "hyperparameters",
            "has a burn_in, which warms up the one memory that actor and critic share. Add "
            "network_settings.memory and shared_critic, or remove it.",
        )
    if isinstance(tuning, DreamerHyperparameters):
        yield from _dreamers_conflicts(network, signals, cloning=cloning)


def _dreamers_conflicts(
    network: NetworkSettings, signals: Mapping[str, SignalSettings], *, cloning: bool
) -> Iterator[InvalidError]:
    if cloning:
        yield InvalidError(
            "behavioral_cloning",
            "cannot serve dreamer, whose actor learns only in imagination. Use the gail signal.",
        )
    if len({signal.gamma for signal in signals.values()}) > 1 or any(
        signal.episodic is False for signal in signals.values()
    ):
        yield InvalidError(
            "reward_signals",
            "must be episodic and share one gamma, since dreamer models their sum.",
        )
    if network.reads_previous or network.action_std is Deviation.FREE:
        yield InvalidError(
            "network_settings",
            "sets previous_action, previous_reward or action_std. Dreamer always remembers its "
            "actions and varies their spread, and is given no reward in imagination. Remove it.",
        )
