# learn config/impala/hallway.yaml --env scene:hallway --run-id impala
behaviors:
  Hallway:
    trainer_type: impala
    hyperparameters:
      batch_size: 128
      learning_rate: 0.004
      beta: 0.005
      burn_in: 4
    network_settings:
      hidden_units: 32
      num_layers: 1
      memory:
        sequence_length: 16
        memory_size: 64
    max_steps: 100000
    time_horizon: 16
    summary_freq: 10000
