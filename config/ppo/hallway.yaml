# learn config/ppo/hallway.yaml --env scene:hallway --run-id hallway
behaviors:
  Hallway:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 2e-3
      beta: 0.01
    network_settings:
      hidden_units: 32
      num_layers: 1
      memory:
        sequence_length: 16
        memory_size: 64
    max_steps: 50000
    summary_freq: 5000
