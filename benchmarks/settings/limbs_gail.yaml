behaviors:
  Limbs:
    trainer_type: ppo
    hyperparameters: {batch_size: 256, buffer_size: 4096, learning_rate: 0.0005, beta: 0, lambd: 0.9}
    network_settings: {normalize: true}
    reward_signals:
      gail: {gamma: 0.8, use_actions: true, demo_path: demos/limbs.demo}
    max_steps: 120000
    time_horizon: 100
    summary_freq: 10000
