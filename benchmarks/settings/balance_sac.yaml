# The values of Unity's sac/3DBall.yaml.
behaviors:
  Balance:
    trainer_type: sac
    hyperparameters: {batch_size: 64, buffer_size: 200000, steps_per_update: 10, init_entcoef: 0.5}
    network_settings: {normalize: true, hidden_units: 64}
    max_steps: 200000
    time_horizon: 1000
    summary_freq: 4000
