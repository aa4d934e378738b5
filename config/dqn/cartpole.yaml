# learn config/dqn/cartpole.yaml --env gym:CartPole-v1 --run-id dqn
behaviors:
  CartPole-v1:
    trainer_type: dqn
    hyperparameters:
      batch_size: 64
      buffer_size: 100000
      learning_rate: 0.001
      learning_rate_schedule: linear
      steps_per_update: 2
      n_step: 5
      exploration_fraction: 0.16
    network_settings:
      hidden_units: 64
      normalize: true
    max_steps: 50000
    time_horizon: 32
    summary_freq: 5000
