behaviors:
  Limbs:
    trainer_type: ppo
    hyperparameters: {batch_size: 2048, buffer_size: 20480}
    network_settings: {normalize: true, hidden_units: 256, num_layers: 3}
    time_horizon: 1000
