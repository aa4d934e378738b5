# RL Zoo's values. An update waits for whole trajectories, so it comes a little less often than
# every 256 steps; 22 epochs in place of 20 make up the gradient steps.
behaviors:
  CartPole-v1:
    trainer_type: ppo
    hyperparameters:
      {batch_size: 256, buffer_size: 255, num_epoch: 22, learning_rate: 0.001, lambd: 0.8, beta: 0,
       max_grad_norm: 0.5}
    network_settings: {hidden_units: 64, activation: tanh}
    reward_signals: {extrinsic: {gamma: 0.98}}
    time_horizon: 32
