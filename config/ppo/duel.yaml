# learn config/ppo/duel.yaml --env scene:duel --run-id duel
behaviors:
  Duel:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 1e-3
      beta: 0.01
    network_settings:
      hidden_units: 64
    self_play:
      save_steps: 5000
      team_change: 20000
      swap_steps: 1000
      window: 20
      play_against_latest_model_ratio: 0.2
    max_steps: 80000
    summary_freq: 10000
