# learn config/fast/maze.yaml --env scene:maze --run-id fast
# Found by: python -m benchmarks.tuning maze
behaviors:
  Maze:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 512
      learning_rate: 0.0058
      learning_rate_schedule: constant
      beta: 0.02
      num_epoch: 1
    network_settings:
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.97
      gail:
        strength: 0.01
        use_actions: true
        reward_form: unbiased
        demo_path: demos/maze.demo
        network_settings:
          hidden_units: 64
    max_steps: 80000
    summary_freq: 4000
    behavioral_cloning:
      demo_path: demos/maze.demo
      batch_size: 64
      steps: 50000
    early_stopping:
      target_reward: 0.9
