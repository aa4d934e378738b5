"""What `--require` asks of an evaluation. It is parsed, and never run."""

import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from envs_api.errors import TiltyardError

_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_FORM = re.compile(
    r"\s*([^<>=]*[^<>=\s])\s*(>=|<=|==|>|<)\s*([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)\s*"
)


class Requirement(NamedTuple):
    name: str
    comparison: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (parts := _FORM.fullmatch(text)):
            raise TiltyardError(
                f"The requirement '{text}' must be a name, one of {' '.join(_COMPARISONS)}, and a "
                'number, as in "is_success>=0.95".'
            )
        return cls(parts[1], parts[2], float(parts[3]))

    def __str__(self) -> str:
        return f"{self.name}{self.comparison}{self.bound:g}"


def figures_of(summary: Mapping[str, Any]) -> dict[str, float]:
    own = {name: value for name, value in summary.items() if isinstance(value, int | float)}
    own["reward"] = summary["mean"]
    info = summary.get("info", {})
    return own | {f"info/{name}" if name in own else name: value for name, value in info.items()}


def unmet(
    requirements: Sequence[Requirement], points: Sequence[Sequence[Mapping[str, Any]]]
) -> list[list[list[str]]]:
    """For each summary at each point of a grid, the requirements that it fails.

    One holds for each behavior that has its figure, and fails at a point where none has.
    """
    figures = [[figures_of(summary) for summary in point] for point in points]
    known = dict.fromkeys(name for point in figures for each in point for name in each)
    if unknown := [each.name for each in requirements if each.name not in known]:
        raise TiltyardError(
            f"Nothing is called '{unknown[0]}', so it cannot be required. The figures are: "
            f"{', '.join(known)}."
        )

    def failures(own: Mapping[str, float], point: list[dict[str, float]]) -> list[str]:
        found = []
        for each in requirements:
            if each.name in own and not _COMPARISONS[each.comparison](own[each.name], each.bound):
                found.append(f"{each}, but it is {own[each.name]:.4g}")
            elif not any(each.name in other for other in point):
                found.append(f"{each}, but the game did not report it")
        return found

    return [[failures(own, point) for own in point] for point in figures]
