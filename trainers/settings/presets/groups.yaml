# For agents that share a group's reward.
extends: high-throughput
settings:
  trainer_type: poca
  hyperparameters: {num_epoch: 2}
