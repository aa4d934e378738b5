"""Training and playing from Python."""

from trainers.api.acting import Policy, load_policy
from trainers.api.training import TrainingResult, evaluate, export_self_contained, train
from trainers.monitoring.statistics import Summary

__all__ = [
    "Policy",
    "Summary",
    "TrainingResult",
    "evaluate",
    "export_self_contained",
    "load_policy",
    "train",
]
