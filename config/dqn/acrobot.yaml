# learn config/dqn/acrobot.yaml --env gym:Acrobot-v1 --run-id dqn
behaviors:
  Acrobot-v1:
    trainer_type: dqn
    hyperparameters:
      batch_size: 128
      learning_rate: 0.001
      learning_rate_schedule: linear
      n_step: 5
      exploration_final: 0.1
    network_settings:
      hidden_units: 64
      normalize: true
    max_steps: 100000
    time_horizon: 32
    summary_freq: 10000
