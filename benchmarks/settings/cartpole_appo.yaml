# The network and batch of benchmarks/peer_sample_factory.py, where actor and critic share a body.
behaviors:
  CartPole-v1:
    trainer_type: appo
    hyperparameters: {batch_size: 512, buffer_size: 512, shared_critic: true, learning_rate: 1e-4}
    network_settings: {hidden_units: 64, activation: tanh, normalize: true}
    time_horizon: 32
    max_steps: 100000000
    summary_freq: 30000
