"""What a plug-in builds on."""

from trainers.algorithms.algorithm import Algorithm
from trainers.engine.adam import Adam
from trainers.engine.step import Step
from trainers.experience import keys
from trainers.experience.update_buffer import UpdateBuffer
from trainers.monitoring.loggers import LoggedRun, Logger
from trainers.rewards.signal import RewardSignal
from trainers.settings.fields import setting
from trainers.settings.hyperparameters import Hyperparameters
from trainers.settings.rewards import SignalSettings

__all__ = [
    "Adam",
    "Algorithm",
    "Hyperparameters",
    "LoggedRun",
    "Logger",
    "RewardSignal",
    "SignalSettings",
    "Step",
    "UpdateBuffer",
    "keys",
    "setting",
]
