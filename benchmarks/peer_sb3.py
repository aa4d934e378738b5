"""Stable-Baselines3 or SBX with RL Zoo's settings, printing our line, in its own environment.

SBX compiles during the first period, which is never timed.
"""

import sys
from importlib import import_module

from stable_baselines3.common.env_util import make_vec_env

if __name__ == "__main__":
    library, task, period = import_module(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    if task == "CartPole-v1":
        tuning = {
            "n_steps": 32,
            "batch_size": 256,
            "n_epochs": 20,
            "gamma": 0.98,
            "gae_lambda": 0.8,
        }
        model = library.PPO(
            "MlpPolicy", make_vec_env(task, 8), learning_rate=1e-3, device="cpu", **tuning
        )
    else:
        model = library.SAC("MlpPolicy", task, learning_rate=1e-3, device="cpu")
    while True:
        model.learn(period, reset_num_timesteps=False)
        print(f"Step: {model.num_timesteps}. Time Elapsed: 0 s.", flush=True)
