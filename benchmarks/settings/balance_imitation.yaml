# The values of Unity's imitation/PushBlock.yaml.
behaviors:
  Balance:
    trainer_type: ppo
    hyperparameters: {batch_size: 128, buffer_size: 2048, beta: 0.01}
    network_settings: {hidden_units: 256}
    reward_signals:
      extrinsic: {}
      gail: {strength: 0.01, demo_path: demos/balance.demo}
    behavioral_cloning: {demo_path: demos/balance.demo, steps: 50000}
    max_steps: 100000
