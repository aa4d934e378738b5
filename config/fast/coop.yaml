# learn config/fast/coop.yaml --env scene:coop --run-id fast
# Found by: python -m benchmarks.tuning coop
behaviors:
  Coop:
    trainer_type: poca
    hyperparameters:
      batch_size: 256
      buffer_size: 512
      learning_rate: 0.0015
      beta: 0.01
      num_epoch: 1
    network_settings:
      hidden_units: 64
    max_steps: 150000
    summary_freq: 4000
    early_stopping:
      target_reward: 0.6
