# learn config/fast/sorter.yaml --env scene:sorter --run-id fast
# Found by: python -m benchmarks.tuning sorter
behaviors:
  Sorter:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      learning_rate: 0.0014
      learning_rate_schedule: constant
      shared_critic: true
      num_epoch: 2
    network_settings:
      hidden_units: 64
      num_layers: 1
    max_steps: 60000
    summary_freq: 2000
    early_stopping:
      target_reward: 0.8
environment_parameters:
  tiles:
    curriculum:
    - name: Two
      value: 2
      completion_criteria:
        behavior: Sorter
        threshold: 0.7
        min_lesson_length: 200
    - name: Three
      value: 3
      completion_criteria:
        behavior: Sorter
        threshold: 0.7
        min_lesson_length: 200
    - name: Four
      value: 4
