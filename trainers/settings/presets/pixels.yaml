# For cameras, grids and boards.
extends: high-throughput
settings:
  time_horizon: 8
  hyperparameters: {batch_size: 64, lambd: 0.8}
