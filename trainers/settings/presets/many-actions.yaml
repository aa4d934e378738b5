# Each action's noise blurs the others' credit. Larger batches, and trust in the critic, mend that.
extends: high-throughput
settings:
  hyperparameters: {batch_size: 256, num_epoch: 4, lambd: 0.8}
