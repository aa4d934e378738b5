"""Training: its settings, algorithms, runtime and commands. Users import `tiltyard`."""
