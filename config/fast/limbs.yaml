# learn config/fast/limbs.yaml --env scene:limbs --run-id fast
# Found by: python -m benchmarks.tuning limbs
behaviors:
  Limbs:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 0.00067
      beta: 0.001
      lambd: 0.9
      num_epoch: 4
    network_settings:
      normalize: true
    reward_signals:
      extrinsic:
        gamma: 0.8
    max_steps: 300000
    time_horizon: 100
    summary_freq: 4000
    early_stopping:
      target_reward: 70.0
