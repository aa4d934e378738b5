default_settings: null
behaviors:
  Balance:
    trainer_type: xqc
    hyperparameters:
      save_replay_buffer: true
      priority_alpha: 0.6
      batch_size: 32
      learning_rate: 0.003
      learning_rate_schedule: linear
      buffer_size: 1000
      buffer_init_steps: 0
      tau: 0.05
      steps_per_update: 8.0
      reward_signal_steps_per_update: 8.0
      init_entcoef: 0.1
      fewest_steps_per_update: null
      actor_interval: 1
      recency: 2.0
      exploration: 1.0
      bonus_weight: 0.3
      exploration_fraction: 0.7
      final_n_step: null
      max_gamma: null
      atoms: 11
      target_std: 0.15
      target_entropy_share: 0.2
    checkpoint_interval: 500000
    network_settings:
      normalize: true
      hidden_units: 8
      num_layers: 2
      vis_encode_type: simple
      memory: null
      goal_conditioning_type: hyper
      deterministic: false
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
    init_path: null
    keep_checkpoints: 5
    even_checkpoints: false
    max_steps: 200
    time_horizon: 16
    summary_freq: 50
    threaded: false
    self_play: null
    behavioral_cloning: null
    early_stopping:
      target_reward: null
      patience: null
      min_improvement: 0.0
      max_minutes: null
      min_episodes: 2
env_settings:
  env_path: scene:balance
  env_args: null
  base_port: 5005
  num_envs: 1
  num_areas: 1
  timeout_wait: 60
  seed: 1
  max_lifetime_restarts: 10
  restarts_rate_limit_n: 1
  restarts_rate_limit_period_s: 60
engine_settings:
  width: 84
  height: 84
  quality_level: 5
  time_scale: 20.0
  target_frame_rate: -1
  capture_frame_rate: 60
  no_graphics: false
  no_graphics_monitor: false
environment_parameters: null
checkpoint_settings:
  run_id: xqc
  initialize_from: null
  load_model: false
  resume: false
  force: false
  train_model: false
  inference: false
  results_dir: results
torch_settings:
  device: null
debug: false
