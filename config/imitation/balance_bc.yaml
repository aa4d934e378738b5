# No game is needed: learn config/imitation/balance_bc.yaml --run-id clone
behaviors:
  Balance:
    trainer_type: bc
    network_settings:
      normalize: true
      hidden_units: 64
    behavioral_cloning:
      demo_path: demos/balance.demo
    max_steps: 100000
    summary_freq: 20000
