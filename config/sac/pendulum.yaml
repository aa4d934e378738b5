# learn config/sac/pendulum.yaml --env gym:Pendulum-v1 --run-id sac
behaviors:
  Pendulum-v1:
    trainer_type: sac
    hyperparameters:
      batch_size: 128
      learning_rate: 0.001
      buffer_init_steps: 200
      init_entcoef: 0.2
    network_settings:
      hidden_units: 64
    max_steps: 20000
    time_horizon: 20
    summary_freq: 2000
