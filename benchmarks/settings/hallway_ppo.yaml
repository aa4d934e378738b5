behaviors:
  Hallway:
    trainer_type: ppo
    hyperparameters: {batch_size: 128, buffer_size: 1024, beta: 0.03}
    network_settings: {memory: {sequence_length: 8, memory_size: 64}}
