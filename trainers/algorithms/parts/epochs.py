"""The passes over its buffer that a proximal update makes."""

from collections.abc import Callable, Iterable, Iterator

from trainers.algorithms.parts.update_figures import APPROXIMATE_KL
from trainers.engine.context import Context
from trainers.engine.step import Results
from trainers.experience.batch import Batch
from trainers.rewards.signals import RewardSignals
from trainers.settings.hyperparameters import ProximalHyperparameters


def run_epochs(
    epoch: Callable[[], Iterable[Batch]],
    step: Callable[[Batch], Results],
    signals: RewardSignals,
    context: Context,
) -> Iterator[None]:
    """Yields after each gradient step, and ends early once the policy has moved beyond `max_kl`."""
    tuning = context.settings.hyperparameters
    assert isinstance(tuning, ProximalHyperparameters)
    for _ in range(tuning.num_epoch):
        for batch in epoch():
            context.metrics.add(figures := step(batch))
            signals.learn(batch)
            yield
            if tuning.max_kl is not None and figures[APPROXIMATE_KL] > tuning.max_kl:
                return
