default_settings: null
behaviors:
  Maze:
    trainer_type: xqc
    hyperparameters:
      save_replay_buffer: false
      batch_size: 16
      learning_rate: 0.003
      learning_rate_schedule: linear
      buffer_size: 1000
      buffer_init_steps: 0
      tau: 0.05
      steps_per_update: 8.0
      reward_signal_steps_per_update: 8.0
      init_entcoef: 0.01
      fewest_steps_per_update: null
      actor_interval: 1
      centering: 0.1
      recency: 2.0
      daring: true
      atoms: 51
      target_std: 0.15
      target_entropy_share: 0.2
    checkpoint_interval: 500000
    network_settings:
      normalize: true
      hidden_units: 4
      num_layers: 1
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
      gail:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: true
          hidden_units: 4
          num_layers: 1
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
        learning_rate: 0.0003
        encoding_size: null
        demo_path: demos/maze.demo
        use_actions: false
        use_vail: false
        reward_form: outcome
    init_path: null
    keep_checkpoints: 5
    even_checkpoints: false
    max_steps: 200
    time_horizon: 4
    summary_freq: 100
    threaded: false
    self_play: null
    behavioral_cloning:
      demo_path: demos/maze.demo
      steps: 0
      strength: 1.0
      samples_per_update: 0
      num_epoch: 1
      batch_size: null
env_settings:
  env_path: scene:maze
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
  run_id: xqc-demonstrations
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
