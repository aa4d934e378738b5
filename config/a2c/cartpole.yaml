# learn config/a2c/cartpole.yaml --env gym:CartPole-v1 --num-envs 16 --run-id a2c
behaviors:
  CartPole-v1:
    trainer_type: a2c
    hyperparameters:
      batch_size: 256
      learning_rate: 0.002
      beta: 0.001
      normalize_returns: true
      normalize_advantages: true
    network_settings:
      normalize: true
      hidden_units: 64
    max_steps: 500000
    time_horizon: 16
    summary_freq: 50000
