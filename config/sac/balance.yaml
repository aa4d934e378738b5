# learn config/sac/balance.yaml --env scene:balance --run-id balance-sac
behaviors:
  Balance:
    trainer_type: sac
    hyperparameters:
      batch_size: 128
      learning_rate: 2e-3
      steps_per_update: 8
      init_entcoef: 0.1
      tau: 0.02
    network_settings:
      normalize: true
      hidden_units: 64
    max_steps: 24000
    summary_freq: 4000
