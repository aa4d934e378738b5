# learn config/fast/grid.yaml --env scene:grid --run-id fast
# Found by: python -m benchmarks.tuning grid
behaviors:
  Grid:
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      buffer_size: 512
      learning_rate: 0.0014
      shared_critic: true
      num_epoch: 2
    network_settings:
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.9
    max_steps: 80000
    time_horizon: 8
    summary_freq: 2000
    early_stopping:
      target_reward: 0.8
