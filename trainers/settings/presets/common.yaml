# What every preset starts from, and all that a trainer without a preset gets.
settings:
  network_settings: {hidden_units: 128}
when:
  vectors:
    network_settings: {normalize: true}
  grids:  # their values are codes rather than light, and may have any scale
    network_settings: {normalize_images: true}
  few_inputs:
    network_settings: {hidden_units: 64}
  memory:
    network_settings:
      memory: {sequence_length: 16, memory_size: 64}
  rivals:
    self_play: {window: 20}
