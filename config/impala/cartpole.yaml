# learn config/impala/cartpole.yaml --env gym:CartPole-v1 --num-envs 16 --run-id impala
behaviors:
  CartPole-v1:
    trainer_type: impala
    hyperparameters:
      batch_size: 256
      learning_rate: 0.002
      beta: 0.01
      shared_critic: false
    network_settings:
      normalize: true
      hidden_units: 64
    max_steps: 250000
    time_horizon: 16
    summary_freq: 25000
