# learn config/dreamer/balance.yaml --env scene:balance --run-id dreamer
behaviors:
  Balance:
    trainer_type: dreamer
    hyperparameters:
      steps_per_update: 3
      buffer_init_steps: 300
    network_settings:
      normalize: true
      hidden_units: 64
      memory:
        sequence_length: 16
        memory_size: 64
    reward_signals:
      extrinsic:
        gamma: 0.97
    max_steps: 4000
    time_horizon: 16
    summary_freq: 1000
