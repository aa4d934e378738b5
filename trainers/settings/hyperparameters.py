"""`hyperparameters`, a class for each `trainer_type`."""

from enum import StrEnum

from attrs import frozen

from trainers.settings.fields import Schedule, inherited, setting
from trainers.settings.plugins import ALGORITHM_GROUP, Registry

_DECAY = "`linear` reaches %s as the run ends."


@frozen
class Hyperparameters:
    batch_size: int = setting(1024, "Steps in each gradient step.", minimum=1)
    learning_rate: float = setting(3e-4, "Adam's step size.", minimum=0)
    learning_rate_schedule: Schedule = setting(Schedule.LINEAR, _DECAY % "1e-10")
    max_grad_norm: float | None = setting(
        None, "Scale down gradients whose norm is above this.", minimum=1e-12, ours=True
    )


class EpisodeEnds(StrEnum):
    NONE = "none"
    TRUNCATED = "truncated"
    ALL = "all"


@frozen
class OnPolicyHyperparameters(Hyperparameters):
    beta: float = setting(5e-3, "The weight of the entropy bonus.")
    beta_schedule: Schedule = setting(
        Schedule.LINEAR, _DECAY % "1e-5" + " Follows a stated `learning_rate_schedule`."
    )
    lambd: float = setting(
        0.95, "λ of the return estimate. 1 is the n-step return.", minimum=0, maximum=1
    )
    normalize_advantages: bool = setting(True, "Standardise each update's advantages.", ours=True)
    end_of_episode_bootstrap: EpisodeEnds = setting(
        EpisodeEnds.NONE,
        "Endings whose final observation is unusable, and whose last step keeps its own value.",
        ours=True,
    )
    cpc_weight: float = setting(
        0.0, "The weight of the CPC/A loss, usually 0.1. Needs `memory`.", minimum=0, ours=True
    )
    cpc_horizon: int = setting(8, "How many steps ahead it predicts.", minimum=1, ours=True)


@frozen
class ProximalHyperparameters(OnPolicyHyperparameters):
    buffer_size: int = setting(
        10240, "Steps collected for each update, or held for replay.", minimum=1
    )
    epsilon: float = setting(0.2, "How far the probability ratio may move from 1.", minimum=0)
    epsilon_schedule: Schedule = setting(
        Schedule.LINEAR, _DECAY % "0.1" + " Follows a stated `learning_rate_schedule`."
    )
    num_epoch: int = setting(3, "Passes over the buffer in each update.", minimum=1)
    max_kl: float | None = setting(
        None, "End an update once a minibatch's approximate KL is above this.", minimum=0, ours=True
    )
    await_reward: bool = setting(
        False,
        "Keep advantages small while rewards do not vary, or their noise would end exploration.",
        ours=True,
    )


@frozen(slots=False)
class ActorCriticHyperparameters(OnPolicyHyperparameters):
    shared_critic: bool = setting(False, "Put the value heads on the actor's body.")
    normalize_returns: bool = setting(False, "The critic learns standardised returns.", ours=True)


@frozen
class PPOHyperparameters(ProximalHyperparameters, ActorCriticHyperparameters):
    value_clip: float | None = setting(
        None, "How far an update may move a value.", minimum=0, ours=True
    )


@frozen
class A2CHyperparameters(ActorCriticHyperparameters):
    batch_size: int = inherited(Hyperparameters, "batch_size", 128)
    learning_rate: float = inherited(Hyperparameters, "learning_rate", 7e-4)
    max_grad_norm: float | None = inherited(Hyperparameters, "max_grad_norm", 0.5)
    lambd: float = inherited(OnPolicyHyperparameters, "lambd", 1.0)
    normalize_advantages: bool = inherited(OnPolicyHyperparameters, "normalize_advantages", False)


@frozen(slots=False)
class AsynchronousHyperparameters(ActorCriticHyperparameters):
    max_lag: int = setting(100, "Steps collected this many updates ago are left out.", minimum=1)
    vtrace: bool = setting(False, "Correct returns for the lag, by V-trace.")
    vtrace_rho: float = setting(1.0, "V-trace's limit on a step's weight.", minimum=0)
    vtrace_c: float = setting(1.0, "V-trace's limit on a step's trace.", minimum=0)
    normalize_returns: bool = inherited(ActorCriticHyperparameters, "normalize_returns", True)


@frozen
class APPOHyperparameters(ProximalHyperparameters, AsynchronousHyperparameters):
    buffer_size: int = inherited(ProximalHyperparameters, "buffer_size", 1024)
    epsilon: float = inherited(ProximalHyperparameters, "epsilon", 0.1)
    num_epoch: int = inherited(ProximalHyperparameters, "num_epoch", 1)
    beta: float = inherited(OnPolicyHyperparameters, "beta", 3e-3)
    max_grad_norm: float | None = inherited(Hyperparameters, "max_grad_norm", 4.0)
    value_clip: float = setting(1.0, "How far an update may move a value.", minimum=0)


@frozen
class IMPALAHyperparameters(AsynchronousHyperparameters):
    batch_size: int = inherited(Hyperparameters, "batch_size", 640)
    learning_rate: float = inherited(Hyperparameters, "learning_rate", 5e-4)
    max_grad_norm: float | None = inherited(Hyperparameters, "max_grad_norm", 4.0)
    lambd: float = inherited(OnPolicyHyperparameters, "lambd", 1.0)
    normalize_advantages: bool = inherited(OnPolicyHyperparameters, "normalize_advantages", False)
    shared_critic: bool = inherited(ActorCriticHyperparameters, "shared_critic", True)
    vtrace: bool = inherited(AsynchronousHyperparameters, "vtrace", True)
    burn_in: int = setting(
        0, "Steps that an unroll repeats from the one before, to warm up `memory`.", minimum=0
    )


@frozen
class OffPolicyHyperparameters(Hyperparameters):
    batch_size: int = inherited(Hyperparameters, "batch_size", 128)
    learning_rate_schedule: Schedule = setting(Schedule.CONSTANT, _DECAY % "1e-10")
    buffer_size: int = inherited(ProximalHyperparameters, "buffer_size", 50000)
    buffer_init_steps: int = setting(0, "Steps before the first update.", minimum=0)
    tau: float = setting(0.005, "How fast the target network follows.", minimum=0, maximum=1)
    steps_per_update: float = setting(1.0, "Agent steps for each gradient step.", minimum=1e-6)
    save_replay_buffer: bool = setting(True, "Save the buffer with checkpoints, for resuming.")
    reward_signal_steps_per_update: float = setting(
        1.0, "The same for reward signals. Follows a stated `steps_per_update`.", minimum=1e-6
    )


@frozen
class QLearningHyperparameters(OffPolicyHyperparameters):
    n_step: int = setting(1, "Rewards summed before bootstrapping.", minimum=1, ours=True)
    priority_alpha: float = setting(
        0.0,
        "How strongly replay favours large errors, usually 0.6. 0 is uniform.",
        minimum=0,
        maximum=1,
        ours=True,
    )
    priority_beta: float = setting(
        0.4, "How far weights undo that. Rises to 1 over the run.", minimum=0, maximum=1, ours=True
    )


@frozen
class SACHyperparameters(QLearningHyperparameters):
    init_entcoef: float = setting(
        1.0,
        "The entropy coefficients' first value. Under xqc it is also their cap, which falls.",
        minimum=1e-12,
    )


@frozen
class XQCHyperparameters(QLearningHyperparameters):
    batch_size: int = inherited(Hyperparameters, "batch_size", 128)
    learning_rate: float = inherited(Hyperparameters, "learning_rate", 3e-3)
    learning_rate_schedule: Schedule = inherited(
        Hyperparameters, "learning_rate_schedule", Schedule.LINEAR
    )
    buffer_size: int = inherited(OffPolicyHyperparameters, "buffer_size", 250000)
    buffer_init_steps: int = inherited(OffPolicyHyperparameters, "buffer_init_steps", 2000)
    tau: float = inherited(OffPolicyHyperparameters, "tau", 0.05)
    steps_per_update: float = inherited(OffPolicyHyperparameters, "steps_per_update", 5.0)
    reward_signal_steps_per_update: float = inherited(
        OffPolicyHyperparameters, "reward_signal_steps_per_update", 5.0
    )
    n_step: int = inherited(QLearningHyperparameters, "n_step", 3)
    init_entcoef: float = inherited(SACHyperparameters, "init_entcoef", 0.1)
    fewest_steps_per_update: float | None = setting(
        None,
        "With `threaded`, spare time goes on more gradient steps, up to this rate.",
        minimum=1e-6,
    )
    actor_interval: int = setting(
        1, "The critics' gradient steps for each of the actor's.", minimum=1
    )
    recency: float = setting(
        2.0,
        "A step's chance of replay grows as this power of its place in the buffer, oldest first. "
        "`priority_alpha` overrides it.",
        minimum=0,
    )
    exploration: float = setting(
        1.0,
        "Scales the chance of held random actions. Demonstrations and self_play turn them off.",
        minimum=0,
    )
    bonus_weight: float = setting(
        0.3, "Of `rnd` and `curiosity` beside the other signals, each in its own units.", minimum=0
    )
    exploration_fraction: float = setting(
        0.7, "The share of the run over which exploration falls.", minimum=0, maximum=1
    )
    final_n_step: int | None = setting(
        None, "`n_step` falls to this over `exploration_fraction`.", minimum=1
    )
    max_gamma: float | None = setting(
        None,
        "The game's `gamma` rises as far as this, if one stretch of an episode decides its return.",
        minimum=0,
        maximum=1,
    )
    atoms: int = setting(51, "Values in a critic's distribution of returns.", minimum=2)
    target_std: float = setting(
        0.15, "The spread sought for continuous actions, once it has fallen from 0.4.", minimum=1e-6
    )
    target_entropy_share: float = setting(
        0.2, "The entropy sought for a branch, as a share of the most.", minimum=0, maximum=1
    )


@frozen
class DQNHyperparameters(QLearningHyperparameters):
    learning_rate: float = inherited(Hyperparameters, "learning_rate", 6e-4)
    max_grad_norm: float | None = inherited(Hyperparameters, "max_grad_norm", 10.0)
    buffer_init_steps: int = inherited(OffPolicyHyperparameters, "buffer_init_steps", 1000)
    tau: float = inherited(OffPolicyHyperparameters, "tau", 0.01)
    steps_per_update: float = inherited(OffPolicyHyperparameters, "steps_per_update", 4.0)
    reward_signal_steps_per_update: float = inherited(
        OffPolicyHyperparameters, "reward_signal_steps_per_update", 5.0
    )
    n_step: int = inherited(QLearningHyperparameters, "n_step", 3)
    double: bool = setting(True, "The live network picks the action that the target values.")
    dueling: bool = setting(True, "Learn a state's value apart from its actions' advantages.")
    exploration_final: float = setting(
        0.05, "The last chance of a random choice. It starts at 1.", minimum=0, maximum=1
    )
    exploration_fraction: float = setting(
        0.12, "The share of the run over which exploration falls.", minimum=0, maximum=1
    )


@frozen
class DreamerHyperparameters(OffPolicyHyperparameters):
    batch_size: int = inherited(Hyperparameters, "batch_size", 256)
    learning_rate: float = inherited(Hyperparameters, "learning_rate", 1e-3)
    max_grad_norm: float | None = inherited(Hyperparameters, "max_grad_norm", 100.0)
    buffer_init_steps: int = inherited(OffPolicyHyperparameters, "buffer_init_steps", 500)
    tau: float = inherited(OffPolicyHyperparameters, "tau", 0.02)
    steps_per_update: float = inherited(OffPolicyHyperparameters, "steps_per_update", 8.0)
    reward_signal_steps_per_update: float = inherited(
        OffPolicyHyperparameters, "reward_signal_steps_per_update", 8.0
    )
    imagination_horizon: int = setting(15, "Steps imagined from each replayed one.", minimum=1)
    beta: float = inherited(OnPolicyHyperparameters, "beta", 3e-4)
    lambd: float = inherited(OnPolicyHyperparameters, "lambd", 0.95)


@frozen
class BCHyperparameters(Hyperparameters):
    batch_size: int = inherited(Hyperparameters, "batch_size", 128)
    learning_rate: float = setting(1e-3, "Adam's step size.", minimum=0)
    validation_fraction: float = setting(
        0.1, "The share of episodes held out to choose the best weights.", minimum=0, maximum=0.9
    )
    weight_decay: float = setting(
        0.0, "Each step shrinks the weights by this times the learning rate.", minimum=0, ours=True
    )
    hesitation: bool = setting(
        False,
        "Allow that a repeated action may be the demonstrator's lag, and not a choice.",
        ours=True,
    )
    audition_episodes: int = setting(
        0,
        "With `--env`, the episodes in each of the run's 8 evaluations.",
        minimum=0,
        ours=True,
    )


HYPERPARAMETERS = Registry[type[Hyperparameters]](
    ALGORITHM_GROUP,
    {
        "ppo": PPOHyperparameters,
        "sac": SACHyperparameters,
        "xqc": XQCHyperparameters,
        "poca": ProximalHyperparameters,
        "bc": BCHyperparameters,
        "a2c": A2CHyperparameters,
        "dqn": DQNHyperparameters,
        "appo": APPOHyperparameters,
        "impala": IMPALAHyperparameters,
        "dreamer": DreamerHyperparameters,
    },
    lambda algorithm: algorithm.Settings,
)

#: These only warn of another trainer's settings, so that trying one takes a change of one word.
EASY_TO_TRY = (
    A2CHyperparameters,
    XQCHyperparameters,
    DQNHyperparameters,
    AsynchronousHyperparameters,
    DreamerHyperparameters,
)

#: Those of earlier releases that are gone, and are passed over.
RETIRED = "centering", "daring"

#: Settings that, when absent, copy another that is stated.
FOLLOWERS = {
    "beta_schedule": "learning_rate_schedule",
    "epsilon_schedule": "learning_rate_schedule",
    "reward_signal_steps_per_update": "steps_per_update",
}
