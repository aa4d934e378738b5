"""Stable-Baselines3 learns the `balance` player through `UnityEnv`. It must be installed."""

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from benchmarks.harness import SCRIPTS
from envs_api.scenes import SCENES
from tiltyard.wrappers import UnityEnv

if __name__ == "__main__":
    env = Monitor(UnityEnv(SCRIPTS / "tiltyard", env_args=["scene", "balance", "--agents", "1"]))
    model = PPO("MlpPolicy", env, learning_rate=1e-3, n_steps=1024, seed=1).learn(30_000)
    mean, _ = evaluate_policy(model, env, n_eval_episodes=20)
    env.close()
    print(f"After 30,000 steps: {mean}, where {SCENES['balance'].solved} is solved")
