behaviors:
  Balance:
    hyperparameters:
      batch_size: 32
      buffer_size: 64
    network_settings:
      hidden_units: 4
      num_layers: 1
      normalize: true
    max_steps: 1200
    summary_freq: 200
env_settings:
  env_path: scene:balance
sweep:
  method: tpe
  trials: 2
  rounds: 2
  parameters:
    behaviors.Balance.hyperparameters.learning_rate:
      log_uniform:
      - 0.0001
      - 0.01
