default_settings: null
behaviors:
  Maze:
    trainer_type: sac
    hyperparameters:
      learning_rate: 0.0003
      batch_size: 32
      learning_rate_schedule: constant
      buffer_size: 50000
      buffer_init_steps: 0
      tau: 0.005
      steps_per_update: 8.0
      save_replay_buffer: false
      reward_signal_steps_per_update: 8.0
      init_entcoef: 1.0
    checkpoint_interval: 500000
    network_settings:
      normalize: false
      hidden_units: 4
      num_layers: 1
      vis_encode_type: simple
      memory:
        sequence_length: 4
        memory_size: 4
      goal_conditioning_type: hyper
      deterministic: false
    reward_signals:
      gail:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 4
          num_layers: 1
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
        learning_rate: 0.0003
        encoding_size: null
        demo_path: demos/maze.demo
        use_actions: true
        use_vail: true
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
    time_horizon: 4
    summary_freq: 200
    threaded: false
    self_play: null
    behavioral_cloning:
      demo_path: demos/maze.demo
      steps: 0
      strength: 1.0
      samples_per_update: 32
      num_epoch: null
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
  run_id: sac-gail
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
