# The game's reward is never used: learn config/imitation/limbs_gail.yaml --env scene:limbs --run-id gail
behaviors:
  Limbs:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 4096
      learning_rate: 5e-4
      beta: 0
      lambd: 0.9
    network_settings:
      normalize: true
    reward_signals:
      gail:
        gamma: 0.9
        use_actions: true
        reward_form: unbiased
        demo_path: demos/limbs.demo
        network_settings:
          normalize: true
          hidden_units: 64
    max_steps: 600000
    time_horizon: 100
    summary_freq: 30000
