# tiltyard sweep config/sweeps/balance.yaml --env scene:balance --run-id search
# The behavior's own settings are poor on purpose.
behaviors:
  Balance:
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      learning_rate: 1e-5
    network_settings:
      normalize: true
      hidden_units: 4
    max_steps: 20000
    summary_freq: 2000
sweep:
  trials: 8
  parameters:
    behaviors.Balance.hyperparameters.learning_rate: {log_uniform: [1e-5, 1e-2]}
    behaviors.Balance.network_settings.hidden_units: {choice: [4, 32, 64]}
