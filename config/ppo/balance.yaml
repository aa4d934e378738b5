# learn config/ppo/balance.yaml --env scene:balance --run-id balance
behaviors:
  Balance:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 2048
      learning_rate: 1e-3
      beta: 0.001
    network_settings:
      normalize: true
      hidden_units: 64
    max_steps: 80000
    time_horizon: 200
    summary_freq: 8000
