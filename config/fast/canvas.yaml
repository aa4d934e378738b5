# learn config/fast/canvas.yaml --env scene:canvas --run-id fast
# Found by: python -m benchmarks.tuning canvas
behaviors:
  Canvas:
    trainer_type: ppo
    hyperparameters:
      batch_size: 160
      buffer_size: 512
      learning_rate: 0.0094
      beta: 0.03
      num_epoch: 2
    network_settings:
      hidden_units: 64
      vis_encode_type: fully_connected
      autoregressive: true
    reward_signals:
      discriminator:
        examples_path: demos/canvas
        payment: change
        learning_rate: 1e-3
        network_settings:
          hidden_units: 32
          num_layers: 1
          vis_encode_type: fully_connected
    max_steps: 50000
    summary_freq: 2000
    early_stopping:
      target_reward: 0.5
