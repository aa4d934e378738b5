# Only the demonstration teaches: the game's reward is silenced.
behaviors:
  Limbs:
    trainer_type: ppo
    hyperparameters: {batch_size: 128, buffer_size: 2048, learning_rate: 0.0001}
    reward_signals: {extrinsic: {strength: 0}}
    behavioral_cloning: {demo_path: demos/limbs.demo, strength: 10, num_epoch: 20}
    max_steps: 24000
    time_horizon: 100
    summary_freq: 6000
