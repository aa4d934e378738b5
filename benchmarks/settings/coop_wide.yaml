# The values of Unity's poca/PushBlockCollab.yaml.
behaviors:
  Coop:
    trainer_type: poca
    hyperparameters: {beta: 0.01, learning_rate_schedule: constant}
    network_settings: {hidden_units: 256}
