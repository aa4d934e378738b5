# The values of Unity's ppo/GridWorld.yaml.
behaviors:
  Grid:
    trainer_type: ppo
    hyperparameters: {batch_size: 32, buffer_size: 256}
    network_settings: {num_layers: 1}
    reward_signals: {extrinsic: {gamma: 0.9}}
    time_horizon: 5
    summary_freq: 4000
