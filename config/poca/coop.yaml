# learn config/poca/coop.yaml --env scene:coop --run-id coop
behaviors:
  Coop:
    trainer_type: poca
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      learning_rate: 1e-3
      num_epoch: 2
      beta: 0.01
      max_grad_norm: 0.5
    network_settings:
      normalize: true
      hidden_units: 64
    time_horizon: 32
    max_steps: 150000
    summary_freq: 10000
