default_settings: null
behaviors:
  Pendulum-v1:
    trainer_type: ppo
    hyperparameters:
      batch_size: 32
      learning_rate: 0.003
      learning_rate_schedule: linear
      beta: 0.005
      beta_schedule: linear
      lambd: 0.95
      shared_critic: false
      buffer_size: 128
      epsilon: 0.2
      epsilon_schedule: linear
      num_epoch: 3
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
    summary_freq: 100
    threaded: false
    self_play: null
    behavioral_cloning: null
env_settings:
  env_path: gym:Pendulum-v1
  env_args: null
  base_port: 5005
  num_envs: 1
  num_areas: 1
  timeout_wait: 60
  seed: 1
  max_lifetime_restarts: 10
  restarts_rate_limit_n: 1
  restarts_rate_limit_period_s: 60
  wrappers:
  - TimeLimit:
      max_episode_steps: 20
  - NormalizeObservation: {}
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
  run_id: pendulum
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
