# tiltyard demo record --from expert --env scene:grid --episodes 4000 --out demos/grid
# learn config/imitation/grid_bc.yaml --run-id grid-clone
behaviors:
  Grid:
    trainer_type: bc
    hyperparameters:
      batch_size: 64
    network_settings:
      num_layers: 1
    behavioral_cloning:
      demo_path: demos/grid
    max_steps: 250000
    summary_freq: 50000
