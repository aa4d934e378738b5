"""A sweep's ranges, for Optuna and as overrides."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from envs_api.errors import import_extra
from trainers.settings.sweep import Range


def load_optuna() -> ModuleType:
    optuna = import_extra("optuna", "sweep")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna


def as_text(choice: Any) -> str:
    """As it would be typed after `--set key=`."""
    if isinstance(choice, list):
        return f"[{', '.join(map(as_text, choice))}]"
    if isinstance(choice, Mapping):
        return "{" + ", ".join(f"{as_text(k)}: {as_text(v)}" for k, v in choice.items()) + "}"
    if isinstance(choice, str) and not re.fullmatch(r"[\w.+-]+", choice):
        return json.dumps(choice, ensure_ascii=False)
    return "null" if choice is None else str(choice)


def values_in(span: Range) -> list[Any]:
    """Every choice, or else the two ends."""
    if span.choice:
        return list(dict.fromkeys(map(as_text, span.choice)))
    return list(span.bounds)


def grid(ranges: Mapping[str, Range]) -> Iterator[dict[str, Any]]:
    axes = (
        range(span.int_uniform[0], span.int_uniform[1] + 1) if span.int_uniform else values_in(span)
        for span in ranges.values()
    )
    return (dict(zip(ranges, point, strict=True)) for point in itertools.product(*axes))


def distributions(ranges: Mapping[str, Range]) -> dict[str, Any]:
    kinds = load_optuna().distributions

    def distribution(span: Range) -> Any:
        if span.choice:
            return kinds.CategoricalDistribution(values_in(span))
        if span.int_uniform:
            return kinds.IntDistribution(*span.bounds)
        return kinds.FloatDistribution(*span.bounds, log=bool(span.log_uniform))

    return {key: distribution(span) for key, span in ranges.items()}


def describe(parameters: Mapping[str, Any]) -> str:
    return ", ".join(f"{key.rpartition('.')[2]} {format_value(v)}" for key, v in parameters.items())


def format_value(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
