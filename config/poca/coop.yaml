# learn config/poca/coop.yaml --env scene:coop --run-id coop
behaviors:
  Coop:
    trainer_type: poca
    hyperparameters:
      batch_size: 256
      buffer_size: 4096
      learning_rate: 1e-3
      beta: 0.01
      lambd: 0.9
    network_settings:
      hidden_units: 32
    max_steps: 120000
    summary_freq: 10000
