"""`hyperparameters`, a class for each `trainer_type`."""

from attrs import frozen

from trainers.settings.fields import Schedule, setting

_DECAY = "`linear` reaches %s at `max_steps`."


@frozen
class Hyperparameters:
    batch_size: int = setting(1024, "Steps in each gradient step.", minimum=1)
    learning_rate: float = setting(3e-4, "Adam's step size.", minimum=0)
    learning_rate_schedule: Schedule = setting(Schedule.LINEAR, _DECAY % "1e-10")
    max_grad_norm: float | None = setting(
        None, "Scale down gradients whose norm is above this.", minimum=1e-12, ours=True
    )


@frozen
class OnPolicyHyperparameters(Hyperparameters):
    buffer_size: int = setting(10240, "Steps collected for each update.", minimum=1)
    beta: float = setting(5e-3, "The weight of the entropy bonus.")
    epsilon: float = setting(0.2, "How far the probability ratio may move from 1.", minimum=0)
    lambd: float = setting(0.95, "λ of the return estimate.", minimum=0, maximum=1)
    num_epoch: int = setting(3, "Passes over the buffer in each update.", minimum=1)
    beta_schedule: Schedule = setting(
        Schedule.LINEAR, _DECAY % "1e-5" + " Follows a stated `learning_rate_schedule`."
    )
    epsilon_schedule: Schedule = setting(
        Schedule.LINEAR, _DECAY % "0.1" + " Follows a stated `learning_rate_schedule`."
    )


@frozen
class PPOHyperparameters(OnPolicyHyperparameters):
    shared_critic: bool = setting(False, "Put the value heads on the actor's body.")


@frozen
class SACHyperparameters(Hyperparameters):
    batch_size: int = setting(128, "Steps in each gradient step.", minimum=1)
    learning_rate_schedule: Schedule = setting(Schedule.CONSTANT, _DECAY % "1e-10")
    buffer_size: int = setting(50000, "Steps that the replay buffer holds.", minimum=1)
    buffer_init_steps: int = setting(0, "Steps before the first update.", minimum=0)
    tau: float = setting(0.005, "How fast the target network follows.", minimum=0, maximum=1)
    steps_per_update: float = setting(1.0, "Agent steps for each gradient step.", minimum=1e-6)
    save_replay_buffer: bool = setting(False, "Save the buffer with checkpoints, for resuming.")
    init_entcoef: float = setting(1.0, "The entropy coefficients' first value.", minimum=1e-12)
    reward_signal_steps_per_update: float = setting(
        1.0, "The same for reward signals. Follows a stated `steps_per_update`.", minimum=1e-6
    )


@frozen
class BCHyperparameters(Hyperparameters):
    batch_size: int = setting(128, "Steps in each gradient step.", minimum=1)
    learning_rate: float = setting(1e-3, "Adam's step size.", minimum=0)
    validation_fraction: float = setting(
        0.1, "The share of episodes held out to choose the best weights.", minimum=0, maximum=0.9
    )


HYPERPARAMETERS: dict[str, type[Hyperparameters]] = {
    "ppo": PPOHyperparameters,
    "sac": SACHyperparameters,
    "poca": OnPolicyHyperparameters,
    "bc": BCHyperparameters,
}

#: Settings that, when absent, copy another that is stated.
FOLLOWERS = {
    "beta_schedule": "learning_rate_schedule",
    "epsilon_schedule": "learning_rate_schedule",
    "reward_signal_steps_per_update": "steps_per_update",
}
