# learn config/ppo/lunar_lander.yaml --env gym:LunarLander-v3 --num-envs 16 --run-id lander
behaviors:
  LunarLander-v3:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 4096
      learning_rate: 5e-4
      beta: 0.01
      lambd: 0.98
      num_epoch: 4
      max_grad_norm: 0.5
      normalize_returns: true
    network_settings:
      normalize: true
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.999
    max_steps: 1000000
    time_horizon: 256
