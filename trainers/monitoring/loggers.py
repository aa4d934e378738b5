"""Where a behavior's statistics go."""

import csv
import logging
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from envs_api.errors import TiltyardError, import_extra
from trainers.settings.plugins import LOGGER_GROUP, Registry
from trainers.storage.layout import TABLE, TABLE_VERSION

log = logging.getLogger(__name__)


class LoggedRun(NamedTuple):
    run_id: str
    behavior: str
    folder: Path  # the behavior's
    first_step: int  # above 0 if it resumes
    settings: dict[str, str]  # the behavior's, by dotted key


class Logger(Protocol):
    """Made from a `LoggedRun`, for each behavior."""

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
        self._add("a", [[step, _as_text(t), v, TABLE_VERSION] for t, v in statistics.items()])

    def close(self) -> None:
        """It is open only while it is written."""

    def _add(self, mode: str, rows: Sequence[Sequence[Any]]) -> None:
        with self._path.open(mode, encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{cell}" if re.match(r"\s*[-=+@]|[\t\r]", cell) else cell


class WeightsAndBiases:
    def __init__(self, run: LoggedRun) -> None:
        self._run = import_extra("wandb", "wandb").init(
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


def _plain(tag: str) -> str:
    """MLflow takes only names that are safe as paths."""
    return "/".join(re.sub(r"[^\w .-]|^\.|^$", "_", part) for part in tag.split("/"))


LOGGERS = Registry[Callable[[LoggedRun], Logger]](
    LOGGER_GROUP, {"csv": CsvFile, "wandb": WeightsAndBiases, "mlflow": MLflow}
)


class Loggers:
    """One that cannot start stops the run before it begins. One that fails later is dropped."""

    def __init__(self, run: LoggedRun, names: Sequence[str], tensorboard: Logger) -> None:
        self._open = {"tensorboard": tensorboard}
        for name in names:
            try:
                self._open[name] = self._open.get(name) or LOGGERS[name](run)
            except Exception as error:
                self.close()
                raise TiltyardError(
                    f"The logger {name} could not start: {error}. Mend that, or leave it out."
                ) from error

    def write(self, step: int, statistics: Mapping[str, float]) -> None:
        self._each(lambda logger: logger.write(step, dict(statistics)))

    def close(self) -> None:
        self._each(lambda logger: logger.close())

    def _each(self, call: Callable[[Logger], None]) -> None:
        for name, logger in list(self._open.items()):
            try:
                call(logger)
            except Exception as error:
                log.warning("The logger %s failed, and the run goes on without it: %r", name, error)
                del self._open[name]
