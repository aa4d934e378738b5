# For small maps of codes, where a policy soon settles on a poor habit unless it is kept varied.
extends: high-throughput
settings:
  hyperparameters: {lambd: 0.9}
when:
  only_discrete:
    hyperparameters: {beta: 0.04, beta_fraction: 0.75}
