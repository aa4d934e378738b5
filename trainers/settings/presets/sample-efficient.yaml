# Learns the most from each step, by replaying it many times.
extends: common
settings:
  trainer_type: xqc
  network_settings: {hidden_units: 128, activation: relu}
  time_horizon: 16
  hyperparameters:
    batch_size: 128
    buffer_init_steps: 2000  # at most a tenth of the budget
    steps_per_update: 5  # it grows with the root of a budget over 100,000 steps
    n_step: 3
    max_gamma: 0.999
when:
  only_discrete:  # one choice seldom moves a return by more than its noise
    hyperparameters: {n_step: 6, final_n_step: 1}
  cameras:
    hyperparameters: {steps_per_update: 3, n_step: 3, actor_interval: 2}
  large_encoder:
    hyperparameters: {batch_size: 64}
  cameras_and_gpu:  # whose time goes on launching kernels, whatever their size
    network_settings: {hidden_units: 256}
    hyperparameters: {batch_size: 256}
  rnd:  # a raw error soon falls too low for the critics to see
    reward_signals:
      rnd: {relative: true}
  unguided:
    reward_signals:
      rnd: {learning_rate: 0.001, episodic: true, relative: true}
    hyperparameters: {reward_signal_steps_per_update: 20}
