"""Kuhn and Leduc poker for PettingZoo, and what an exact best response wins from a policy."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from envs_api.steps import Array

FOLD, CALL, RAISE = range(3)
_RANKS = 3


class Rules(NamedTuple):
    suits: int
    bets: tuple[int, ...]  # the size of a raise, in each round. A card is turned up between them
    raises: int  # the most in a round

    @property
    def deals(self) -> list[tuple[int, ...]]:
        """All equally likely: each player's card, and then any public one."""
        return list(permutations([*range(_RANKS)] * self.suits, 1 + len(self.bets)))


KUHN, LEDUC = Rules(1, (1,), 1), Rules(2, (2, 4), 2)


class Betting(NamedTuple):
    rules: Rules
    rounds: tuple[tuple[int, ...], ...] = ((),)
    stakes: tuple[int, int] = 1, 1
    is_over: bool = False

    @property
    def player(self) -> int:
        return len(self.rounds[-1]) % 2

    @property
    def allowed(self) -> list[int]:
        may_raise = self.rounds[-1].count(RAISE) < self.rules.raises
        return [FOLD] * (self.stakes[0] != self.stakes[1]) + [CALL] + [RAISE] * may_raise

    def after(self, move: int) -> "Betting":
        rounds, stakes = (*self.rounds[:-1], (*self.rounds[-1], move)), list(self.stakes)
        if move != FOLD:
            stakes[self.player] = max(stakes) + self.rules.bets[len(rounds) - 1] * (move == RAISE)
        closes = move == CALL and len(rounds[-1]) > 1
        is_over = move == FOLD or (closes and len(rounds) == len(self.rules.bets))
        rounds += ((),) * (closes and not is_over)
        return Betting(self.rules, rounds, (stakes[0], stakes[1]), is_over)

    def winnings(self, deal: Sequence[int]) -> int:
        """The first player's."""
        if self.stakes[0] != self.stakes[1]:
            return min(self.stakes) * int(np.sign(self.stakes[0] - self.stakes[1]))
        first, second = (card + _RANKS * (card in deal[2:]) for card in deal[:2])
        return self.stakes[0] * int(np.sign(first - second))

    def known_to(self, player: int, deal: Sequence[int]) -> tuple[int, ...]:
        return deal[player], *deal[2 : 1 + len(self.rounds)]

    def observation(self, player: int, known: Sequence[int]) -> Array:
        rounds, turns = len(self.rules.bets), self.rules.raises + 2
        cards, moves = np.zeros((rounds, _RANKS)), np.zeros((rounds, turns, 3))
        cards[range(len(known)), known] = 1
        for number, played in enumerate(self.rounds):
            moves[number, range(len(played)), list(played)] = 1
        return np.concatenate([np.eye(2)[player], cards.ravel(), moves.ravel()], dtype=np.float32)

    @property
    def mask(self) -> Array:
        return np.isin(range(3), self.allowed).astype(np.int8)


class Poker(AECEnv):  # type: ignore[misc]
    def __init__(self, leduc: bool = False) -> None:
        super().__init__()
        self.metadata, self.possible_agents = {"name": "poker"}, ["player_0", "player_1"]
        self._rules, self._random = LEDUC if leduc else KUHN, np.random.default_rng()
        self._deals, size = self._rules.deals, len(Betting(self._rules).observation(0, [0]))
        seen = {"observation": spaces.Box(0, 1, (size,)), "action_mask": spaces.MultiBinary(3)}
        self._spaces = spaces.Dict(seen), spaces.Discrete(3)

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self._spaces[0]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self._spaces[1]

    def reset(self, seed: int | None = None, options: object = None) -> None:
        self._random = self._random if seed is None else np.random.default_rng(seed)
        self._deal = self._deals[self._random.integers(len(self._deals))]
        self.agents, self.infos = self.possible_agents[:], dict.fromkeys(self.possible_agents)
        self.truncations = dict.fromkeys(self.agents, False)
        self._show(Betting(self._rules))

    def observe(self, agent: str) -> dict[str, Array]:
        return _seen(
            self._betting,
            player := self.possible_agents.index(agent),
            self._betting.known_to(player, self._deal),
        )

    def step(self, action: int) -> None:
        self._show(self._betting.after(int(action)))

    def _show(self, betting: Betting) -> None:
        self._betting, self.agent_selection = betting, self.possible_agents[betting.player]
        won = betting.winnings(self._deal) if betting.is_over else 0
        self.rewards = dict(zip(self.agents, (won, -won), strict=True))
        self._cumulative_rewards = dict(self.rewards)
        self.terminations = dict.fromkeys(self.agents, betting.is_over)


@cache
def _seen(betting: Betting, player: int, known: tuple[int, ...]) -> dict[str, Array]:
    return {"observation": betting.observation(player, known), "action_mask": betting.mask}


def exploitability(rules: Rules, policy: Callable[[Array, Array], Array]) -> float:
    """For a hand, over both seats. `policy` gives chances, from an observation and a mask."""

    @cache
    def chances(betting: Betting, known: tuple[int, ...]) -> Array:
        return policy(betting.observation(betting.player, known), betting.mask)

    def best(betting: Betting, seat: int, reach: dict[tuple[int, ...], float]) -> float:
        """The winnings over the deals that `seat` cannot yet tell apart, weighted by `reach`."""
        if betting.is_over:
            return sum((1 - 2 * seat) * betting.winnings(deal) * p for deal, p in reach.items())
        apart: dict[tuple[int, ...], dict[tuple[int, ...], float]] = defaultdict(dict)
        for deal, chance in reach.items():
            apart[betting.known_to(seat, deal)][deal] = chance
        if len(apart) > 1:
            return sum(best(betting, seat, part) for part in apart.values())
        if betting.player == seat:
            return max(best(betting.after(move), seat, reach) for move in betting.allowed)
        mixes = {deal: chances(betting, betting.known_to(1 - seat, deal)) for deal in reach}
        return sum(
            best(betting.after(move), seat, {d: p * mixes[d][move] for d, p in reach.items()})
            for move in betting.allowed
        )

    deals = rules.deals
    start = {deal: deals.count(deal) / len(deals) for deal in deals}
    return float(sum(best(Betting(rules), seat, start) for seat in range(2)) / 2)
