# learn config/ppo/cartpole.yaml --env gym:CartPole-v1 --num-envs 8 --run-id cartpole
behaviors:
  CartPole-v1:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      learning_rate: 1e-3
      beta: 0
      lambd: 0.8
      num_epoch: 10
      max_grad_norm: 0.5
    network_settings:
      normalize: true
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.98
    max_steps: 100000
    time_horizon: 32
    summary_freq: 10000
