behaviors:
  Coop:
    trainer_type: poca
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      beta: 0.01
      learning_rate_schedule: constant
    network_settings: {hidden_units: 64}
    max_steps: 200000
    summary_freq: 2000
