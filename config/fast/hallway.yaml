# learn config/fast/hallway.yaml --env scene:hallway --run-id fast
# Found by: python -m benchmarks.tuning hallway
behaviors:
  Hallway:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      learning_rate: 0.0092
      beta: 0.01
      num_epoch: 4
    network_settings:
      hidden_units: 32
      num_layers: 1
      memory:
        sequence_length: 16
        memory_size: 64
    max_steps: 50000
    summary_freq: 1000
    early_stopping:
      target_reward: 0.8
