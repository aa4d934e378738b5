# learn config/ppo/sorter.yaml --env scene:sorter --run-id sorter
behaviors:
  Sorter:
    trainer_type: ppo
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 1e-3
      learning_rate_schedule: constant
      shared_critic: true
    network_settings:
      hidden_units: 64
      num_layers: 1
    max_steps: 60000
    summary_freq: 5000

environment_parameters:
  tiles:
    curriculum:
      - name: Two
        value: 2
        completion_criteria: {behavior: Sorter, threshold: 0.7, min_lesson_length: 200}
      - name: Three
        value: 3
        completion_criteria: {behavior: Sorter, threshold: 0.7, min_lesson_length: 200}
      - name: Four
        value: 4
