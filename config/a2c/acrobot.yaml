# learn config/a2c/acrobot.yaml --env gym:Acrobot-v1 --num-envs 16 --run-id a2c
behaviors:
  Acrobot-v1:
    trainer_type: a2c
    hyperparameters:
      batch_size: 256
      learning_rate: 0.001
      beta: 0.01
      lambd: 0.95
      network_settings:
      normalize: true
      hidden_units: 64
    max_steps: 500000
    time_horizon: 16
    summary_freq: 50000
