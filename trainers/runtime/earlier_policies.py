"""A few of a run's earlier policies, spread by score, from which weaker bots are made."""

from collections.abc import Callable, Sequence

from trainers.experience.scores import Score
from trainers.storage.checkpoints import Checkpoint

_MOST = 5
_NEEDED_TO_PLAY = "algorithm.actor.", "observations."


class EarlierPolicies:
    def __init__(self, stored: Sequence[Checkpoint] = ()) -> None:
        self.checkpoints = list(stored)  # each with a higher score than those before it

    def offer(self, score: Score, take: Callable[[], Checkpoint]) -> None:
        kept = self.checkpoints
        means = [Score(*checkpoint.state["score"]).mean for checkpoint in kept]
        if kept and (score.mean <= means[-1] or score.step <= kept[-1].state["step"]):
            return
        whole = take()
        tensors = {name: t for name, t in whole.tensors.items() if name.startswith(_NEEDED_TO_PLAY)}
        if (policy := Checkpoint(tensors, whole.state | {"score": score})).first_not_finite():
            return
        kept.append(policy)
        means.append(score.mean)
        if len(kept) > _MOST:  # the one that leaves the smallest gap goes
            del kept[min(range(1, _MOST), key=lambda place: means[place + 1] - means[place - 1])]
