# learn config/ppo/limbs.yaml --env scene:limbs --run-id limbs
behaviors:
  Limbs:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 4096
      learning_rate: 5e-4
      beta: 0.001
      lambd: 0.9
    network_settings:
      normalize: true
    reward_signals:
      extrinsic:
        gamma: 0.8
    max_steps: 300000
    time_horizon: 100
    summary_freq: 20000
