# RL Zoo's values.
behaviors:
  Pendulum-v1:
    trainer_type: sac
    hyperparameters: {batch_size: 256, buffer_size: 1000000, learning_rate: 0.001, buffer_init_steps: 100}
    network_settings: {hidden_units: 256, activation: relu}
    time_horizon: 1
