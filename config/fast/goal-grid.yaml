# learn config/fast/goal-grid.yaml --env scene:goal-grid --run-id fast
# Found by: python -m benchmarks.tuning goal-grid
behaviors:
  GoalGrid:
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      buffer_size: 512
      learning_rate: 0.001
      shared_critic: true
      num_epoch: 3
    network_settings:
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.9
    max_steps: 200000
    time_horizon: 8
    summary_freq: 4000
    early_stopping:
      target_reward: 0.8
