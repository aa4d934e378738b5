# learn config/poca/coop.yaml --env scene:coop --run-id coop
behaviors:
  Coop:
    trainer_type: poca
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 3e-4
      beta: 0.01
    network_settings:
      hidden_units: 64
    max_steps: 150000
    summary_freq: 10000
