# learn config/fast/balance.yaml --env scene:balance --run-id fast
# Found by: python -m benchmarks.tuning balance
behaviors:
  Balance:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 128
      learning_rate: 0.0041
      beta: 0.001
      num_epoch: 4
    network_settings:
      normalize: true
      hidden_units: 32
    max_steps: 80000
    time_horizon: 32
    summary_freq: 1000
    early_stopping:
      target_reward: 18.0
    reward_signals:
      extrinsic:
        gamma: 0.98
