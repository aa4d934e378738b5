"""The top level of a configuration, and the sections that flags also set."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
from attrs import frozen

from envs_api.adapters.options import Trained, Workers
from envs_api.errors import did_you_mean
from envs_api.specs import ImageLayout
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.fields import InvalidError, Lenient, setting
from trainers.settings.parameters import ParameterSettings
from trainers.settings.plugins import LOGGER_GROUP, Registry
from trainers.settings.python_games import Arguments, Bounds, Teams, Wrappers
from trainers.settings.source import SettingsError
from trainers.settings.sweep import SweepSettings

_INT32 = 2**31 - 1


def _int32(default: int, help: str, minimum: int = -1) -> int:
    return setting(default, help, minimum=minimum, maximum=_INT32)  # type: ignore[no-any-return]


@frozen
class EnvSettings:
    env_path: str | None = setting(
        None,
        "A player, `scene:NAME`, `gym:[MODULE:]NAME` or `pettingzoo:MODULE`. Or else the Editor.",
    )
    env_args: Arguments | None = setting(
        None, "A list, or a mapping for a Python environment. The flag takes the rest of the line."
    )
    base_port: int = setting(
        5005,
        "The first player's port. Unless set, busy ports are skipped.",
        minimum=1,
        maximum=65535,
    )
    num_envs: int = setting(1, "Copies of the game to run at once.", minimum=1, maximum=65535)
    num_areas: int = _int32(1, "Training areas, for a scene with an area replicator.", minimum=1)
    timeout_wait: int = setting(60, "Seconds to wait for a game to start or answer.", minimum=1)
    seed: int = _int32(-1, "Seeds the trainer and the games; -1 draws one.")
    max_lifetime_restarts: int = _int32(10, "Restarts allowed for each player; -1 is no limit.")
    restarts_rate_limit_n: int = _int32(1, "Restarts allowed in one period; -1 is no limit.")
    restarts_rate_limit_period_s: int = setting(60, "That period, in seconds.", minimum=0)
    editor_port: int = setting(5004, "The Editor's port.", minimum=1, maximum=65535, ours=True)
    image_layout: ImageLayout = setting(
        ImageLayout.AUTO,
        "Overrides how images are read. `mixed` is a C,H,W shape with floats in H,W,C order.",
        ours=True,
    )
    use_grpcio: bool = setting(
        False, "Serve with the grpcio library, which is slower, in place of our server.", ours=True
    )
    cluster: str | None = setting(
        None, "Run the games, or a sweep's trials, on Ray: its address, or `local`.", ours=True
    )
    wrappers: Wrappers = setting(
        (), "For a Python environment, innermost first: `Name` or `Name: {arguments}`.", ours=True
    )
    observation_keys: tuple[str, ...] = setting(
        (), "The parts of a Python environment's observation to use. Empty is all.", ours=True
    )
    action_bounds: Bounds = setting(
        (), "`[low, high]`, for a Python environment's actions that have none.", ours=True
    )
    teams: Teams = setting(
        (), "For PettingZoo: each team's agents or behaviors. The flag takes `a,b c,d`.", ours=True
    )
    workers: Workers = setting(
        Workers.AUTO, "Whether each copy of a Gymnasium environment gets a process.", ours=True
    )
    against: tuple[str, ...] = setting(
        (),
        "Fixed opponents, met from every seat: runs, .onnx files, `module:function` or `random`.",
        ours=True,
    )
    env_object: Any = attrs.field(default=None, eq=False)  # what Python gave, in place of the path
    trained: Trained = attrs.field(factory=Trained, eq=False)  # from the policies that it loads
    stated: frozenset[str] = attrs.field(
        default=frozenset(), eq=False
    )  # the keys that the user gave
    base_port_was_chosen: bool = False

    @property
    def is_instance(self) -> bool:
        """Whether Python gave a game that is already made."""
        return self.env_object is not None and not callable(self.env_object)

    @property
    def num_envs_was_chosen(self) -> bool:
        return "num_envs" in self.stated

    def __attrs_post_init__(self) -> None:
        if self.num_envs > 1 and not self.env_path:
            raise InvalidError("num_envs", "is above 1, but there is only one Editor. Add --env.")
        if self.cluster and not self.env_path:
            raise InvalidError("cluster", "is set, but the Editor cannot run on one. Add --env.")


@frozen
class EngineSettings:
    width: int = _int32(84, "The game window's width.")
    height: int = _int32(84, "The game window's height.")
    quality_level: int = _int32(5, "Unity's quality level.")
    time_scale: float = setting(20.0, "How much faster than real time.", minimum=0, maximum=1e30)
    target_frame_rate: int = _int32(-1, "Unity's target frame rate; -1 is its default.")
    capture_frame_rate: int = _int32(60, "Frames for each simulated second.")
    no_graphics: bool = setting(False, "Run players headless. Cameras then see nothing.")
    no_graphics_monitor: bool = setting(False, "Run all players but the first headless.")


def is_inside_path(text: str, system: str = os.name) -> bool:
    """Whether `text`, joined to a folder, names something strictly inside it."""
    forbidden = r"[\x00-\x1f]|^\w:"
    if system == "nt":
        forbidden += r'|[<>:"|?*]|[. ]$|^(CON|PRN|AUX|NUL|COM\d|LPT\d)(\.|$)'
    parts = re.split(r"[/\\]", text.rstrip("/\\"))
    return all(part.strip(". ") and not re.search(forbidden, part, re.IGNORECASE) for part in parts)


@frozen
class CheckpointSettings:
    run_id: str = setting("ppo", "The name of the run, and of its folder.")
    initialize_from: str | None = setting(
        None, "Start from this other run's weights, or from one checkpoint or best model."
    )
    grow: bool = setting(
        False, "Fit those weights to a game that has gained sensors, values or actions.", ours=True
    )
    load_model: bool = setting(False, "Obsolete; the same as `resume`.")
    resume: bool = setting(False, "Continue the run where it stopped.")
    force: bool = setting(False, "Replace an existing run of this name.")
    train_model: bool = setting(False, "Obsolete; has no effect.")
    inference: bool = setting(False, "Play a trained run until stopped, changing nothing.")
    results_dir: str = setting("results", "The folder that holds runs.")
    checkpoint_minutes: float = setting(
        10.0, "Also save this often by the clock; 0 never does.", minimum=0, ours=True
    )
    loggers: tuple[str, ...] = setting(
        (), "Beside TensorBoard: `csv`, `wandb`, `mlflow`, or a plug-in's.", ours=True
    )

    def __attrs_post_init__(self) -> None:
        known = Registry(LOGGER_GROUP, dict.fromkeys(("tensorboard", "csv", "wandb", "mlflow")))
        for name in set(self.loggers) - set(known) if self.loggers else ():
            raise InvalidError("loggers", f"has '{name}'. {did_you_mean(name, known)}")
        if not is_inside_path(self.run_id):
            raise InvalidError(
                "run_id",
                f"is '{self.run_id}', which is not a folder inside the results folder. "
                "Use a plain name, and --results-dir for the place.",
            )

    @property
    def folder(self) -> Path:
        return Path(self.results_dir, self.run_id)


@frozen
class TorchSettings(Lenient):
    device: str | None = setting(
        None, "`cpu`, `cuda`, `cuda:1` or `mps`. Without it, or `auto`, chosen to suit the network."
    )
    threads: int | None = setting(
        None, "CPU threads for arithmetic. Without it, chosen to suit.", minimum=1, ours=True
    )
    fast_path: bool = setting(True, "Replay steps from a tape or a CUDA graph.", ours=True)
    mixed_precision: bool = setting(False, "Run encoders and dense layers in bfloat16.", ours=True)
    reduced_precision: bool | None = setting(
        None,
        "Use TF32 on a card, and bfloat16 for large batches on a processor that has it. Without "
        "it, only `--auto` does.",
        ours=True,
    )


@frozen
class RunSettings:
    default_settings: BehaviorSettings | None = setting(
        None, "Underlies every behavior, and serves those that are not listed."
    )
    behaviors: dict[str, BehaviorSettings] = setting(dict, "Settings by behavior name.")
    env_settings: EnvSettings = setting(EnvSettings, "Which game, and how to run it.")
    engine_settings: EngineSettings = setting(EngineSettings, "Sent to Unity's engine.")
    environment_parameters: dict[str, ParameterSettings] | None = setting(
        None, "By name: a number, a sampler, or a `curriculum`."
    )
    checkpoint_settings: CheckpointSettings = setting(CheckpointSettings, "Where results go.")
    torch_settings: TorchSettings = setting(TorchSettings, "Where the arithmetic runs.")
    sweep: SweepSettings | None = setting(None, "For `tiltyard sweep`.", ours=True)
    debug: bool = setting(False, "Show tracebacks and the players' own output.")

    def for_behavior(self, name: str) -> BehaviorSettings:
        if settings := self.behaviors.get(name, self.default_settings):
            return settings
        listed = ", ".join(f"'{other}'" for other in self.behaviors) or "no behavior"
        raise SettingsError(
            f"The game has the behavior '{name}', but the configuration lists {listed}. "
            "Spell it exactly so under `behaviors`, or add `default_settings`."
        )

    def every_behavior(self) -> list[BehaviorSettings]:
        return [*self.behaviors.values(), *filter(None, [self.default_settings])]

    def with_behaviors(
        self, change: Callable[[BehaviorSettings], BehaviorSettings]
    ) -> "RunSettings":
        return attrs.evolve(
            self,
            default_settings=self.default_settings and change(self.default_settings),
            behaviors={name: change(behavior) for name, behavior in self.behaviors.items()},
        )

    def with_env(self, **changes: Any) -> "RunSettings":
        return attrs.evolve(self, env_settings=attrs.evolve(self.env_settings, **changes))
