"""rsl_rl's PPO on the swarm, in its own environment."""

import sys
from typing import Any

from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from benchmarks.swarm import Swarm


class InTensorDicts(Swarm):
    def get_observations(self) -> Any:
        return TensorDict(super().get_observations(), [self.num_envs]).clone()


if __name__ == "__main__":
    layers = {"class_name": "MLPModel", "hidden_dims": [64, 64], "activation": "relu"}
    gaussian = {"class_name": "GaussianDistribution", "init_std": 0.5}
    tuning = {"num_learning_epochs": 5, "num_mini_batches": 4, "learning_rate": 1e-3}
    tuning |= {"entropy_coef": 0, "max_grad_norm": 1, "gamma": 0.99, "lam": 0.95}
    settings = {
        "num_steps_per_env": 24,
        "save_interval": 10**9,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {"class_name": "PPO", "schedule": "fixed", **tuning},
        "actor": {**layers, "distribution_cfg": gaussian},
        "critic": layers,
    }
    OnPolicyRunner(InTensorDicts(report_every=int(sys.argv[1])), settings, None, "cpu").learn(10**6)
