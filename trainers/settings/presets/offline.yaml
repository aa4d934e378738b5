# Clones demonstrations, with no game. A few episodes can spare none for validation, so weight
# decay holds overfitting back.
extends: common
settings:
  trainer_type: bc
  network_settings: {hidden_units: 128}
  hyperparameters:
    batch_size: 128
    learning_rate: 0.003
    validation_fraction: 0
    weight_decay: 0.5
    hesitation: true
    audition_episodes: 16
when:
  continuous:
    network_settings: {action_modes: 5}
  several_branches:
    network_settings: {autoregressive: true}
