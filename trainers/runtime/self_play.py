"""Self-play: one team learns at a time, and the others play as snapshots of earlier policies."""

import copy
import logging

import numpy as np

from trainers.experience import keys
from trainers.experience.trajectory import Trajectories
from trainers.rollout.policy import ActorPolicy
from trainers.rollout.team import Team
from trainers.runtime.learner import Learner
from trainers.runtime.snapshots import Snapshots, elo_change

log = logging.getLogger(__name__)


class SelfPlay:
    """Spans every behavior that has `self_play`, whether its teams share a name or not.

    An opponent's steps teach nothing, so between rounds all teams may learn together for a while.
    """

    def __init__(self, learning_team: int | None = None) -> None:
        self.learning_team, self._are_together = learning_team, False
        # What each team plays as when it is not learning.
        self._opponents: dict[Team[Learner], ActorPolicy] = {}

    def register(self, team: Team[Learner]) -> None:
        learner = team.learner
        if self.learning_team is None:
            self.learning_team = team.id
        self._opponents[team] = learner.make_policy(copy.deepcopy(learner.policy.actor))
        self._assign_policy(team)

    @property
    def teams(self) -> int:
        return len({team.id for team in self._opponents})

    def teams_of(self, learner: Learner) -> list[int | None]:
        return [team.id for team in self._opponents if team.learner is learner]

    def is_opponent(self, team: Team[Learner]) -> bool:
        return team in self._opponents and team.id != self.learning_team and not self._are_together

    def count_opponent_steps(self, team: Team[Learner], steps: int) -> bool:
        """Returns whether the learning team changed, after which every game must be reset."""
        snapshots = _snapshots(team.learner)
        if snapshots.elapsed("swap", steps, snapshots.settings.swap_steps):
            if all(other.id != self.learning_team for other in self._opponents):
                return self._rotate()  # a resumed run's learning team is no longer in the game
            self._swap(team.learner)
        return False

    def count_learner_steps(self, team: Team[Learner], trajectories: Trajectories) -> bool:
        """Returns whether the learning team changed, after which every game must be reset."""
        snapshots = _snapshots(team.learner)
        self._rate(snapshots, trajectories)
        if snapshots.elapsed("save", trajectories.steps, snapshots.settings.save_steps):
            snapshots.take()
        settings = snapshots.settings
        period = settings.together_steps if self._are_together else settings.team_change
        changes = snapshots.elapsed("team", trajectories.steps, period)
        return changes and self._rotate(may_join=settings.together_steps > 0)

    def _rate(self, snapshots: Snapshots, trajectories: Trajectories) -> None:
        opposing = (team.learner for team in self._opponents if self.is_opponent(team))
        opponents = [_snapshots(learner) for learner in dict.fromkeys(opposing)]
        decided = trajectories.at_end(keys.TERMINATED) & ~trajectories.at_end(keys.MATES_REMAIN)
        last_rewards = trajectories.at_end(keys.REWARD) + trajectories.at_end(keys.GROUP_REWARD)
        for result in ((1 + np.sign(last_rewards[decided])) / 2).tolist() if opponents else ():
            rating = sum(opponent.opponent_elo for opponent in opponents) / len(opponents)
            change = elo_change(snapshots.elo, rating, result)
            snapshots.elo += change
            for opponent in opponents:
                opponent.charge_opponent(change)

    def _rotate(self, *, may_join: bool = False) -> bool:
        teams = sorted({team.id for team in self._opponents})
        if teams == [self.learning_team]:
            return False
        was_together = self._are_together
        self._are_together = may_join and not was_together and self.learning_team == teams[-1]
        if not self._are_together:
            self.learning_team = next((t for t in teams if t > (self.learning_team or 0)), teams[0])
        if not may_join:  # such rounds are short, and would fill the console
            log.info("Team %d is learning now.", self.learning_team)
        for learner in dict.fromkeys(team.learner for team in self._opponents):
            if was_together:
                _snapshots(learner).clocks["team"] = 0
            self._swap(learner)
        return True

    def _swap(self, learner: Learner) -> None:
        _snapshots(learner).draw_opponent(learner.context.random)
        for team in self._opponents:
            if team.learner is learner:
                self._assign_policy(team)

    def _assign_policy(self, team: Team[Learner]) -> None:
        team.policy = team.learner.policy
        team.policy_swaps += 1
        if self.is_opponent(team):
            team.policy = stand_in = self._opponents[team]
            stand_in.actor.load_state_dict(_snapshots(team.learner).opponent_weights)


def _snapshots(learner: Learner) -> Snapshots:
    assert learner.snapshots
    return learner.snapshots
