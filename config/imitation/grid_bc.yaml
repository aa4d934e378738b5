# No game is needed: learn config/imitation/grid_bc.yaml --run-id grid-clone
behaviors:
  Grid:
    trainer_type: bc
    hyperparameters:
      batch_size: 64
    network_settings:
      num_layers: 1
    behavioral_cloning:
      demo_path: demos/grid.demo
    max_steps: 100000
    summary_freq: 20000
