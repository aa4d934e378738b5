"""One file for each way of learning."""

from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.bc import BC
from trainers.algorithms.poca import POCA
from trainers.algorithms.ppo import PPO
from trainers.algorithms.sac import SAC

__all__: list[str] = []

ALGORITHMS: dict[str, type[Algorithm]] = {"ppo": PPO, "sac": SAC, "poca": POCA, "bc": BC}
