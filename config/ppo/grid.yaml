# learn config/ppo/grid.yaml --env scene:grid --run-id grid
behaviors:
  Grid: &grid
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      buffer_size: 512
      learning_rate: 1e-3
      shared_critic: true
    network_settings:
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.9
    max_steps: 80000
    time_horizon: 8
    summary_freq: 5000
  GoalGrid:
    <<: *grid
    network_settings:
      hidden_units: 64
      num_layers: 2
    max_steps: 200000
