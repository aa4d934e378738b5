# learn config/ppo/hopper.yaml --env gym:Hopper-v5 --num-envs 8 --run-id hopper
behaviors:
  Hopper-v5:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 2048
      learning_rate: 3e-4
      beta: 0
      beta_schedule: constant
      epsilon_schedule: constant
      num_epoch: 10
      max_grad_norm: 0.5
      normalize_returns: true
    network_settings:
      normalize: true
      hidden_units: 64
      activation: tanh
    reward_signals:
      extrinsic:
        gamma: 0.995
    max_steps: 1000000
    time_horizon: 256
