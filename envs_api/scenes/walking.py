"""Moves on a board of square cells, for the scenes that have one."""

from collections import deque

import numpy as np

from envs_api.steps import Array

#: Row and column offsets of the five choices: stay, up, down, left, right.
MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
MOVE_KEYS = {"space": 0, "up": 1, "down": 2, "left": 3, "right": 4}


def moves_towards(goal: tuple[int, int], walkable: Array) -> Array:
    """For every cell, the first move of a shortest walk to `goal`; "stay" where there is none."""
    best = np.zeros(walkable.shape, np.int64)
    reached, frontier = {goal}, deque([goal])
    while frontier:
        row, column = frontier.popleft()
        for choice, (down, right) in enumerate(MOVES.tolist()):
            cell = (row - down, column - right)
            inside = 0 <= cell[0] < walkable.shape[0] and 0 <= cell[1] < walkable.shape[1]
            if inside and walkable[cell] and cell not in reached:
                best[cell] = choice
                reached.add(cell)
                frontier.append(cell)
    return best
