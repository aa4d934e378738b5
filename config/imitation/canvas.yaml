# learn config/imitation/canvas.yaml --env scene:canvas --run-id canvas
# The scene's own reward is reported, and is not learned from.
behaviors:
  Canvas:
    trainer_type: ppo
    hyperparameters:
      batch_size: 160
      buffer_size: 640
      learning_rate: 2e-3
      beta: 0.03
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
    summary_freq: 5000
