"""Where a behavior's statistics go."""

import csv
import logging
import os
import re
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from envs_api.errors import TiltyardError, import_extra
from trainers.monitoring.tensorboard import EventFile
from trainers.settings.plugins import LOGGER_GROUP, Registry
from trainers.storage.layout import EVENT_FILES, TABLE, TABLE_VERSION

log = logging.getLogger(__name__)

_KEPT_SUMMARIES = 10_000


class LoggedRun(NamedTuple):
    run_id: str
    behavior: str
    folder: Path  # the behavior's
    first_step: int  # above 0 if it resumes
    settings: dict[str, str]  # the behavior's, by dotted key


class Logger(Protocol):
    """Made from a `LoggedRun`, for each behavior. If it has `fail`, a failed run calls that in
    place of `close`.
    """

    def write(self, step: int, statistics: Mapping[str, float]) -> None: ...

    def close(self) -> None: ...


class CsvFile:
    """A row for each value, since statistics come and go."""

    def __init__(self, run: LoggedRun) -> None:
        self._path, kept = run.folder / TABLE, []
        if run.first_step and self._path.exists():  # less what a killed run logged past its save
            with self._path.open(encoding="utf-8", newline="") as file:
                rows = (row for row in csv.reader(file) if len(row) == 4 and row[0].isdecimal())
                kept = [row for row in rows if int(row[0]) <= run.first_step]
        self._add("w", [["step", "statistic", "value", "version"], *kept])

    def write(self, step: int, statistics: Mapping[str, float]) -> None:
        self._add("a", [[step, as_plain_cell(t), v, TABLE_VERSION] for t, v in statistics.items()])

    def close(self) -> None:
        """It is open only while it is written."""

    def _add(self, mode: str, rows: Sequence[Sequence[Any]]) -> None:
        with self._path.open(mode, encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)


def as_plain_cell(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{cell}" if re.match(r"\s*[-=+@]|[\t\r]", cell) else cell


class WeightsAndBiases:
    def __init__(self, run: LoggedRun) -> None:
        wandb = import_extra("wandb", "wandb")
        is_offline = "WANDB_MODE" not in os.environ and not wandb.api.api_key
        if is_offline:
            log.warning("W&B is not logged in, so it logs offline. Run `wandb sync` later.")
        self._run = wandb.init(
            mode="offline" if is_offline else None,
            project=os.environ.get("WANDB_PROJECT", "tiltyard"),
            group=run.run_id,
            name=f"{run.run_id}/{run.behavior}",
            dir=run.folder,
            config=run.settings,
            reinit="create_new",
            settings={"console": "off"},
        )

    def write(self, step: int, statistics: Mapping[str, float]) -> None:
        self._run.log(dict(statistics), step=step)

    def close(self) -> None:
        self._run.finish()

    def fail(self) -> None:
        self._run.finish(exit_code=1)


class MLflow:
    def __init__(self, run: LoggedRun) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self._entities = import_extra("mlflow.entities", "mlflow")
        self._client = client = import_extra("mlflow", "mlflow").MlflowClient()
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "tiltyard")
        found = client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else client.create_experiment(name)
        self._id = client.create_run(
            experiment, run_name=f"{run.run_id}/{run.behavior}"
        ).info.run_id
        settings = [self._entities.Param(_plain(k), v) for k, v in run.settings.items()]
        client.log_batch(self._id, params=settings)

    def write(self, step: int, statistics: Mapping[str, float]) -> None:
        now, metric = int(1000 * time.time()), self._entities.Metric
        values = [metric(_plain(tag), value, now, step) for tag, value in statistics.items()]
        self._client.log_batch(self._id, metrics=values)

    def close(self) -> None:
        self._client.set_terminated(self._id)

    def fail(self) -> None:
        self._client.set_terminated(self._id, "FAILED")


def _plain(tag: str) -> str:
    """MLflow takes only names that are safe as paths."""
    return "/".join(re.sub(r"[^\w .-]|^\.|^$", "_", part) for part in tag.split("/"))


LOGGERS = Registry[Callable[[LoggedRun], Logger]](
    LOGGER_GROUP, {"csv": CsvFile, "wandb": WeightsAndBiases, "mlflow": MLflow}
)


class Loggers:
    """One that cannot start stops the run before it begins. One that fails later is dropped."""

    def __init__(self, run: LoggedRun, names: Sequence[str]) -> None:
        self._run, self.events = run, EventFile(run.folder, run.first_step)
        self._open: dict[str, Logger] = {"tensorboard": self.events}
        self._history: deque[tuple[int, dict[str, float]]] = deque(maxlen=_KEPT_SUMMARIES)
        for name in names:
            try:
                self._open[name] = self._open.get(name) or LOGGERS[name](run)
            except Exception as error:
                self.close(failed=True)
                raise TiltyardError(
                    f"The logger {name} could not start: {error}. Mend that, or leave it out."
                ) from error

    def write(self, step: int, statistics: Mapping[str, float]) -> None:
        with suppress(OSError):
            self.rewrite_if_removed()
        self._history.append((step, dict(statistics)))
        self._each(lambda logger: logger.write(step, dict(statistics)))

    def rewrite_if_removed(self) -> None:
        """The files in the run's folder, as far back as this process remembers."""
        if any(self._run.folder.glob(EVENT_FILES)):
            return
        self._run.folder.mkdir(parents=True, exist_ok=True)
        self.events.close()
        self.events = EventFile(self._run.folder, self._run.first_step)
        anew: dict[str, Logger] = {"tensorboard": self.events}
        anew |= {"csv": CsvFile(self._run)} if "csv" in self._open else {}
        self._open |= anew
        for logger, summary in product(anew.values(), self._history):
            logger.write(*summary)

    def close(self, *, failed: bool) -> None:
        self._each(lambda logger: getattr(logger, "fail" if failed else "close", logger.close)())

    def _each(self, call: Callable[[Logger], None]) -> None:
        for name, logger in list(self._open.items()):
            try:
                call(logger)
            except Exception as error:
                log.warning("The logger %s failed, and the run goes on without it: %r", name, error)
                del self._open[name]
