"""One file for each way of learning."""

from trainers.algorithms.a2c import A2C
from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.appo import APPO
from trainers.algorithms.bc import BC
from trainers.algorithms.dqn import DQN
from trainers.algorithms.dreamer import Dreamer
from trainers.algorithms.impala import IMPALA
from trainers.algorithms.poca import POCA
from trainers.algorithms.ppo import PPO
from trainers.algorithms.sac import SAC
from trainers.algorithms.xqc import XQC
from trainers.settings.plugins import ALGORITHM_GROUP, Registry

ALGORITHMS = Registry[type[Algorithm]](
    ALGORITHM_GROUP,
    {
        kind.__name__.lower(): kind
        for kind in (PPO, SAC, POCA, BC, A2C, DQN, APPO, IMPALA, Dreamer, XQC)
    },
)
