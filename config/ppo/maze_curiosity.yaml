# learn config/ppo/maze.yaml config/ppo/maze_curiosity.yaml --env scene:maze --run-id curious
behaviors:
  Maze:
    reward_signals:
      curiosity:
        gamma: 0.9
        strength: 0.1
        network_settings:
          hidden_units: 64
