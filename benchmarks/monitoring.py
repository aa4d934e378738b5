"""What watching a run costs, and whether the healthy runs of config/ bring a false alarm."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from benchmarks.harness import RECORDS, SCRIPTS, SETTINGS
from trainers.algorithms import ppo
from trainers.algorithms.parts.update_figures import policy_change
from trainers.engine.tape import Tape
from trainers.monitoring.diagnostics import Diagnostics
from trainers.monitoring.reporter import Reporter
from trainers.monitoring.run_statistics import RunStatistics
from trainers.runtime.evaluator import Evaluator
from trainers.runtime.session import run_session
from trainers.settings.loading import load_settings

_STEPS = 125_000
_WATCHERS = [
    (RunStatistics, "observe"),
    (RunStatistics, "add_episode"),
    (Diagnostics, "examine"),
    (Evaluator, "close_window"),
    (Reporter, "summarise"),
    (ppo, "explained_variance"),
]


def cost() -> None:
    """As a share of the CPU time of `balance` in process, where no game's waiting hides it.

    The figures within a gradient step are timed as a tape of their own.
    """
    spent = 0.0

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            nonlocal spent
            spent -= time.thread_time()
            result = function(*arguments, **keywords)
            spent += time.thread_time()
            return result

        return call

    with ExitStack() as stack, tempfile.TemporaryDirectory() as results:
        for owner, name in _WATCHERS:
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        layer = {
            "behaviors": {"Balance": {"max_steps": _STEPS}},
            "env_settings": {"env_path": "scene:balance", "seed": 1},
            "checkpoint_settings": {"results_dir": results},
        }
        settings, started = (
            load_settings([SETTINGS / "balance_ppo.yaml", layer]),
            time.thread_time(),
        )
        algorithm = run_session(settings).behaviors["Balance"].learner.algorithm
        whole, outside = time.thread_time() - started, spent
    assert isinstance(algorithm, ppo.PPO)
    ratios, epsilon = torch.randn(algorithm.tuning.batch_size, 2), torch.tensor(0.2)
    figures = Tape(lambda: policy_change(ratios, epsilon, None), list)
    for _ in range(int(algorithm.optimizer.steps)):
        timed(figures)()
    print(f"Monitoring takes {spent / whole:.1%}, of which {1 - outside / spent:.0%} in updates.")


def alarms() -> None:
    """Each file runs once, by the command in its first line. Outputs are kept, and not repeated."""
    RECORDS.mkdir(parents=True, exist_ok=True)
    for config in sorted(Path("config").glob("*/*.yaml")):
        if not (command := re.search(r"\blearn (config/.*)", text := config.read_text())):
            continue
        for recording, out in re.findall(r"tiltyard (demo record .* --out (\S+))", text):
            if not Path(out).exists():
                subprocess.check_output([SCRIPTS / "tiltyard", *recording.split()])
        if not (kept := RECORDS / f"alarms-{config.parent.name}-{config.stem}.txt").exists():
            with tempfile.TemporaryDirectory() as results:
                words = [
                    SCRIPTS / "learn",
                    *command[1].split(),
                    "--seed=1",
                    "--results-dir",
                    results,
                ]
                kept.write_bytes(subprocess.check_output(words, stderr=subprocess.STDOUT))
        print(config, *re.findall(r"\[WARNING\].*", kept.read_text()), sep="\n  ", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cost, alarms)}
    for name in sys.argv[1:] or parts:
        parts[name]()
