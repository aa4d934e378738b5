# learn config/appo/cartpole.yaml --env gym:CartPole-v1 --num-envs 16 --run-id appo
behaviors:
  CartPole-v1:
    trainer_type: appo
    hyperparameters:
      batch_size: 256
      buffer_size: 512
      learning_rate: 0.002
      beta: 0.001
      num_epoch: 2
    network_settings:
      normalize: true
      hidden_units: 64
    max_steps: 150000
    time_horizon: 32
    summary_freq: 15000
