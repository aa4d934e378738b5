# learn config/ppo/maze.yaml config/ppo/maze_rnd.yaml --env scene:maze --run-id rnd
behaviors:
  Maze:
    reward_signals:
      rnd:
        gamma: 0.9
        strength: 0.5
        learning_rate: 1e-3
        network_settings:
          hidden_units: 64
