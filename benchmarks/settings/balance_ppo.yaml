# The values of Unity's ppo/3DBall.yaml.
behaviors:
  Balance:
    trainer_type: ppo
    hyperparameters: {batch_size: 64, buffer_size: 12000, beta: 0.001, lambd: 0.99}
    network_settings: {normalize: true}
    max_steps: 500000
    time_horizon: 1000
    summary_freq: 4000
