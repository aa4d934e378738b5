# learn config/a2c/acrobot.yaml --env gym:Acrobot-v1 --num-envs 16 --run-id a2c
behaviors:
  Acrobot-v1:
    trainer_type: a2c
    hyperparameters:
      batch_size: 80
      learning_rate: 0.001
      beta: 0
    network_settings:
      hidden_units: 64
      activation: tanh
    reward_signals:
      extrinsic:
        normalize: returns
    max_steps: 500000
    time_horizon: 5
    summary_freq: 50000
