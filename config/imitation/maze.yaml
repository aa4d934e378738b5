# learn config/ppo/maze.yaml config/imitation/maze.yaml --env scene:maze --run-id shown
behaviors:
  Maze:
    reward_signals:
      gail:
        strength: 0.01
        use_actions: true
        reward_form: unbiased
        demo_path: demos/maze.demo
        network_settings:
          hidden_units: 64
    behavioral_cloning:
      demo_path: demos/maze.demo
      batch_size: 64
      steps: 50000
    max_steps: 80000
    summary_freq: 10000
