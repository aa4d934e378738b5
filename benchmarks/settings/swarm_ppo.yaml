# The action is then the policy's own output, as in rsl_rl, with a first deviation of 0.5.
env_settings: {action_bounds: [-3, 3]}
default_settings:  # as benchmarks/peer_rsl_rl.py has them
  time_horizon: 24
  hyperparameters: {buffer_size: 98304, batch_size: 24576, num_epoch: 5, learning_rate: 0.001,
    learning_rate_schedule: constant, beta: 0, max_grad_norm: 1, value_clip: 0.2}
  network_settings: {hidden_units: 64, activation: relu, initial_std: 0.1667}
  max_steps: 100000000
  summary_freq: 100000000
