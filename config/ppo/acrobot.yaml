# learn config/ppo/acrobot.yaml --env gym:Acrobot-v1 --num-envs 16 --run-id ppo
behaviors:
  Acrobot-v1:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 4096
      learning_rate: 0.001
      beta: 0.0
      lambd: 0.94
      num_epoch: 4
      normalize_returns: true
    network_settings:
      normalize: true
      hidden_units: 64
    max_steps: 500000
    time_horizon: 64
    summary_freq: 50000
