default_settings: {trainer_type: auto}
