# On its own this seldom finds the goal. Lay one of these over it:
#   config/ppo/maze_curiosity.yaml, config/ppo/maze_rnd.yaml, config/imitation/maze.yaml
behaviors:
  Maze:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 1e-3
      learning_rate_schedule: constant
      beta: 0.02
    network_settings:
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.97
    max_steps: 400000
    summary_freq: 20000
