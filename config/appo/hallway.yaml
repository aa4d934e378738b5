# learn config/appo/hallway.yaml --env scene:hallway --run-id appo
behaviors:
  Hallway:
    trainer_type: appo
    hyperparameters:
      batch_size: 128
      buffer_size: 256
      learning_rate: 0.003
      beta: 0.02
      epsilon: 0.2
    network_settings:
      hidden_units: 32
      num_layers: 1
      memory:
        sequence_length: 16
        memory_size: 64
    max_steps: 60000
    time_horizon: 64
    summary_freq: 6000
