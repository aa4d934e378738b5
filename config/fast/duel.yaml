# learn config/fast/duel.yaml --env scene:duel --run-id fast
# Found by: python -m benchmarks.tuning duel
behaviors:
  Duel:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      learning_rate: 0.0027
      beta: 0.01
      num_epoch: 3
    network_settings:
      hidden_units: 64
    self_play:
      save_steps: 5000
      team_change: 20000
      swap_steps: 1000
      window: 20
      play_against_latest_model_ratio: 0.2
    max_steps: 40000
    summary_freq: 5000
