# Spends little on each step, for when steps are plentiful or replay is costly.
extends: common
settings:
  trainer_type: ppo
  time_horizon: 32  # it grows with the buffer
  hyperparameters:
    buffer_size: 512  # it grows with the budget, the agents and the continuous actions
    batch_size: 128  # at least a sixteenth of the buffer
    learning_rate: 0.001  # halved for a buffer over 1,024
    num_epoch: 4
    lambd: 0.95
    beta: 0.01
    beta_schedule: linear
    epsilon_schedule: constant
    max_grad_norm: 0.5
    normalize_returns: true
    await_reward: true  # a reward may be rare
    max_kl: 0.3  # a policy that is sure of itself can be lost in a few updates
when:
  continuous:
    hyperparameters: {num_epoch: 8}
  only_continuous:
    hyperparameters: {beta: 0}
  several_branches:
    network_settings: {autoregressive: true}
  large_encoder:
    hyperparameters: {num_epoch: 2, shared_critic: true}
  rivals:  # who would exploit a predictable policy
    hyperparameters: {beta_schedule: constant}
