"""What `auto` chooses. It goes by what a game is like, and never by its name."""

import math
from collections.abc import Mapping
from typing import Any

from attrs import frozen

from envs_api.specs import BehaviorSpec, ObservationSpec
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.fields import settings_of
from trainers.settings.hyperparameters import HYPERPARAMETERS
from trainers.settings.rewards import DemonstrationSource, GAILSettings
from trainers.settings.run import EnvSettings
from trainers.settings.source import merge
from trainers.settings.structure import Structurer, trainers_for

_PLENTY = 2_000_000  # steps. With so many, PPO's cheap updates get as far, and sooner
_SLOW_STEP = 5e-4  # seconds. From here on, a game leaves time that is worth learning in
_OVERLAPPED_STEP = 1e-4  # seconds. From here on, learning beside a game's own process pays
_STEPS_PER_UPDATE = 5  # up to 100,000 steps, beyond which more updates pay less and less
_UPDATE_SECONDS = 0.008  # of xqc on vectors, on a slow core
_MOST_WORK = 400_000  # multiplications in a row's encoders that xqc can afford on a CPU
_MOST_CHOICES = 256  # since xqc's critics give a distribution for each
_MANY_ACTIONS = 32  # continuous ones
_MOST_CELLS = 200  # for the grid encoder on a CPU, since its dense layer grows with them
_COPIES = 16
_WARM_UP_STEPS = 2000
_LEARNED_SIGNALS = "gail", "curiosity", "rnd", "discriminator"
_CLONING_PASSES, _CLONING_UPDATES = 100, (4000, 60_000)  # the fewest and the most


@frozen
class Machine:
    cores: int
    free_bytes: int
    has_gpu: bool


@frozen
class Survey:
    """What a short trial of the game showed of one behavior."""

    spec: BehaviorSpec
    step_seconds: float = 0.0  # for each of its agents' steps
    in_groups: bool = False
    has_rivals: bool = False
    in_own_process: bool = False
    takes_turns: bool = False  # with its rivals
    episode_steps: float = math.inf  # on average, unless none ended
    agents: int = 1  # that were seen, in all copies
    needs_memory: bool = False
    demonstrated_steps: int = 0  # in the demonstrations, if they are all that it learns from


def choose_copies(
    agents: int, step_seconds: float, machine: Machine, *, workers: bool = True
) -> int:
    """Of a Python environment. Copies share a policy call, and with `workers` slow ones get a
    process each. Beside a very slow step that call is nothing, and one for each core is enough.
    """
    most = _COPIES
    if workers and step_seconds >= _SLOW_STEP:
        most = (
            machine.cores if step_seconds >= 10 * _SLOW_STEP else max(machine.cores, _COPIES // 2)
        )
    return max(1, min(most, _COPIES // agents))


def atari_preprocessing(env: EnvSettings) -> dict[str, Any]:
    """That of Mnih et al. (2015), whose wrapper skips the frames in place of the emulator."""
    wrappers: Any = {"AtariPreprocessing": {}}, {"FrameStackObservation": {"stack_size": 4}}
    return {"wrappers": wrappers, "env_args": ("frameskip=1", *(env.env_args or ()))}


def probe_steps(behavior: BehaviorSettings, survey: Survey) -> int:
    """How many random steps to spend on finding out whether it needs memory."""
    is_stated = "memory" in behavior.stated.get("network_settings", {}) or behavior.init_path
    sensors, steps = survey.spec.observations, behavior.stated.get("max_steps")
    can_tell = all(s.is_vector for s in sensors) and behavior.trainer_type not in ("bc", "dreamer")
    is_affordable = steps is None or steps >= 10 * _WARM_UP_STEPS
    return _WARM_UP_STEPS if can_tell and is_affordable and not is_stated else 0


def choose(
    behavior: BehaviorSettings,
    survey: Survey,
    machine: Machine,
    network: Mapping[str, Any] | None = None,
) -> tuple[BehaviorSettings, list[str]]:
    """Ordinary settings, and the reasons. `network` is that of the weights to start from."""
    if survey.needs_memory and network is None:  # from here on, as if the user had said so
        remembering = merge({"network_settings": {"memory": {}}}, behavior.stated)
        behavior = Structurer().structure(merge(remembering, {"auto": True}), BehaviorSettings)
    stated, steps = behavior.stated, _affordable_steps(behavior, survey)
    trainer, why = _trainer(behavior, survey, machine, steps)
    if trainer == "bc":
        chosen, budget = _offline(behavior, survey)
    else:
        chosen, budget = _budget(behavior, trainer)
    chosen = merge(chosen, {"trainer_type": trainer})
    own_network = _network(trainer, behavior, survey, machine)
    chosen["network_settings"] = own_network if network is None else network
    if trainer == "xqc":
        chosen = merge(chosen, _xqc(behavior, survey, machine, steps))
    elif trainer in ("ppo", "poca"):
        chosen = merge(chosen, _proximal(trainer, behavior, survey, steps))
    if survey.has_rivals and trainer != "bc":
        chosen["self_play"] = _self_play(survey, steps)
    tuning, known = chosen.get("hyperparameters", {}), settings_of(HYPERPARAMETERS[trainer])
    chosen["hyperparameters"] = {key: value for key, value in tuning.items() if key in known}
    chosen["reward_signals"] = {
        name: _signal_network(survey, machine) if name in _LEARNED_SIGNALS else {}
        for name in behavior.reward_signals
    }
    is_guided = behavior.behavioral_cloning or survey.has_rivals or "reward_signals" in stated
    if trainer == "xqc" and not is_guided and not _is_endless(behavior):  # or it would never fade
        bonus = {"learning_rate": 1e-3, "episodic": True}
        chosen["reward_signals"]["rnd"] = _signal_network(survey, machine) | bonus
        chosen["hyperparameters"]["reward_signal_steps_per_update"] = 4 * _STEPS_PER_UPDATE
    if isinstance(gail := behavior.reward_signals.get("gail"), GAILSettings) and trainer != "bc":
        chosen = merge(chosen, _imitation(behavior, gail, trainer))
    settings = Structurer().structure(merge(chosen, stated), BehaviorSettings)
    return settings, [f"{trainer}, {why}", *_describe(settings, survey), budget]


def _affordable_steps(behavior: BehaviorSettings, survey: Survey) -> int | None:
    """The budget, or None if there is none."""
    limits = [] if (steps := behavior.stated.get("max_steps")) is None else [steps]
    if behavior.early_stopping and (minutes := behavior.early_stopping.max_minutes) is not None:
        limits.append(int(60 * minutes / (survey.step_seconds + 1e-4)))
    return min(limits, default=None)


def _is_endless(behavior: BehaviorSettings) -> bool:
    has_no_steps = behavior.stated.get("max_steps") is None
    return has_no_steps and "early_stopping" in behavior.stated and not behavior.early_stopping


def _encoder_work(spec: BehaviorSpec) -> int:
    """Roughly, in multiplications for one row."""
    pixels = sum(math.prod(sensor.shape) for sensor in spec.observations if sensor.is_image)
    return 100 * pixels + 100_000 * sum(s.shape[0] for s in spec.observations if s.is_entities)


def _trainer(
    behavior: BehaviorSettings, survey: Survey, machine: Machine, steps: int | None
) -> tuple[str, str]:
    if "trainer_type" in behavior.stated:
        return behavior.trainer_type, "as stated"
    is_slow = survey.step_seconds >= _SLOW_STEP
    rules = [
        (survey.in_groups, "poca", "since agents play in groups"),
        (
            survey.has_rivals and survey.step_seconds < _UPDATE_SECONDS / 2,
            "ppo",
            "since opponents change, and steps are cheap",
        ),
        ((steps or 0) >= _PLENTY and not is_slow, "ppo", "since steps are cheap and plentiful"),
        (
            any(not sensor.is_vector for sensor in survey.spec.observations),
            "ppo",
            "since xqc is not known to do better with cameras, grids or variable-length sensors",
        ),
        (
            bool(behavior.network_settings.memory) and not is_slow,
            "ppo",
            "since memory is slow to learn from replay, and steps are cheap",
        ),
        (
            survey.spec.actions.continuous > _MANY_ACTIONS and not is_slow,
            "ppo",
            "since so many actions are slow to learn from replay, and steps are cheap",
        ),
        (survey.spec.actions.choices > _MOST_CHOICES, "ppo", "since there are so many choices"),
        (True, "xqc", "which learns the most from each step"),
    ]
    possible = trainers_for(behavior.stated)
    fallback = possible[0], "which the stated settings are for"
    return next(((t, why) for holds, t, why in rules if holds and t in possible), fallback)


def _budget(behavior: BehaviorSettings, trainer: str) -> tuple[dict[str, Any], str]:
    stopping, steps = behavior.early_stopping, behavior.stated.get("max_steps")
    minutes = stopping.max_minutes if stopping else None
    chosen: dict[str, Any] = {"summary_freq": 2000 if trainer == "xqc" else 4000}
    if steps is not None:
        return {"summary_freq": min(max(steps // 20, 1), 50_000)}, f"It stops at step {steps:,}"
    chosen |= {"max_steps": None, "hyperparameters": {"learning_rate_schedule": "constant"}}
    if minutes is not None:
        return chosen | {"early_stopping": {"cooldown": 0.5}}, f"It stops after {minutes:g} minutes"
    if _is_endless(behavior):
        return chosen, "It goes on until you stop it"
    chosen["early_stopping"] = {"plateau": True, "cooldown": 0.2}
    return chosen, "With no budget, it stops once the score has stopped rising"


def _self_play(survey: Survey, steps: int | None) -> dict[str, int]:
    period = _power_of_two((steps or 400_000) / 100, 4096, 65536)
    chosen = {"save_steps": period, "swap_steps": period // 4, "window": 20}
    # A change of sides abandons every open episode, so a turn must hold several for each agent.
    if survey.takes_turns and (turn := 4 * survey.agents * survey.episode_steps) < period:
        turn = max(int(turn), period // 4)
        chosen |= {"team_change": turn, "together_steps": 6 * turn}
    return chosen


def _offline(behavior: BehaviorSettings, survey: Survey) -> tuple[dict[str, Any], str]:
    """A few episodes can spare none for validation, so weight decay holds overfitting back."""
    batch = max(128, 4 * _sequence_length(behavior))
    batch = behavior.stated.get("hyperparameters", {}).get("batch_size", batch)
    fewest, most = _CLONING_UPDATES
    updates = min(max(_CLONING_PASSES * survey.demonstrated_steps // batch, fewest), most)
    if (steps := behavior.stated.get("max_steps")) is None:
        steps = updates * max(min(batch, survey.demonstrated_steps), 1)
    tuning = {
        "batch_size": batch,
        "learning_rate": 3e-3,
        "validation_fraction": 0,
        "weight_decay": 0.5,
        "hesitation": True,
        "audition_episodes": 16,
    }
    chosen = {"max_steps": steps, "summary_freq": max(steps // 8, 1), "hyperparameters": tuning}
    return chosen, f"It stops after {steps / max(survey.demonstrated_steps, 1):,.0f} passes"


def _imitation(behavior: BehaviorSettings, gail: GAILSettings, trainer: str) -> dict[str, Any]:
    """The demonstrations behind a `gail` signal are worth replaying and cloning too."""
    signal: dict[str, Any] = {"learning_rate": 1e-3}
    if not gail.use_vail:
        signal |= {"reward_form": "outcome", "network_settings": {"activation": "relu"}}
    chosen: dict[str, Any] = {"reward_signals": {"gail": signal}}
    if trainer != "xqc":
        return chosen
    cloning = {name: getattr(gail, name) for name in settings_of(DemonstrationSource)}
    if "extrinsic" not in behavior.reward_signals:  # so play cannot be seen to have got better
        cloning["steps"] = 50_000
    return chosen | {"behavioral_cloning": cloning}


def _encoder(spec: BehaviorSpec, machine: Machine) -> str:
    side = min((min(s.shape[1:]) for s in spec.observations if s.is_image), default=20)
    if side >= 20:
        return "nature_cnn" if machine.has_gpu and side >= 36 else "simple"
    if side >= 5 and machine.has_gpu:
        return "match3"
    cells = max(math.prod(s.shape[1:]) for s in spec.observations if s.is_image)
    return "grid" if side >= 5 and cells <= _MOST_CELLS else "fully_connected"


def _is_grid(sensor: ObservationSpec) -> bool:
    """Its values are codes for things rather than light, and may have any scale."""
    return sensor.is_image and min(sensor.shape[1:]) < 20


def _signal_network(survey: Survey, machine: Machine) -> dict[str, Any]:
    return {"network_settings": _senses(survey.spec, machine) | {"hidden_units": 64}}


def _senses(spec: BehaviorSpec, machine: Machine) -> dict[str, Any]:
    return {
        "normalize": any(sensor.is_vector for sensor in spec.observations),
        "normalize_images": any(map(_is_grid, spec.observations)),
        "vis_encode_type": _encoder(spec, machine),
    }


def _network(
    trainer: str, behavior: BehaviorSettings, survey: Survey, machine: Machine
) -> dict[str, Any]:
    spec = survey.spec
    size = sum(s.shape[0] for s in spec.observations if s.is_vector) + spec.actions.flat_size
    has_time = machine.has_gpu or survey.step_seconds >= _UPDATE_SECONDS
    width = 64 if size < 32 and trainer not in ("xqc", "bc") else 128
    network = _senses(spec, machine) | {"hidden_units": 2 * width if has_time else width}
    if trainer == "xqc":
        network["activation"] = "relu"
    if trainer == "bc" and spec.actions.continuous:
        network["action_modes"] = 5
    if trainer in ("ppo", "poca", "bc") and len(spec.actions.branches) > 1:
        network["autoregressive"] = True
    if behavior.network_settings.memory and trainer != "dreamer":
        batch = behavior.hyperparameters.batch_size
        network["memory"] = {"sequence_length": min(16, batch), "memory_size": 64}
    return network


def _sequence_length(behavior: BehaviorSettings) -> int:
    memory = behavior.stated.get("network_settings", {}).get("memory")
    return 1 if memory is None else int(memory.get("sequence_length", 16))


def _xqc(
    behavior: BehaviorSettings, survey: Survey, machine: Machine, steps: int | None
) -> dict[str, Any]:
    spec, length = survey.spec, _sequence_length(behavior)
    stated_steps = behavior.stated.get("max_steps")
    if stated_steps is None and steps:  # updates, too, must fit in the minutes
        steps = int(
            steps
            * (survey.step_seconds + 1e-4)
            / max(survey.step_seconds, _UPDATE_SECONDS / _STEPS_PER_UPDATE)
        )
    ratio = _STEPS_PER_UPDATE * math.sqrt(min(max((steps or 0) / 100_000, 1), 16))
    row_bytes = sum(
        math.prod(s.shape) * (1 if s.dtype == "uint8" else 4) for s in spec.observations
    )
    room = _power_of_two(machine.free_bytes / 4 / (row_bytes + 1000), 1024, 2**20)
    is_heavy = _encoder_work(spec) > _MOST_WORK and not machine.has_gpu
    tuning: dict[str, Any] = {
        "batch_size": max(64 if is_heavy else 128, 4 * length),
        "buffer_size": room if stated_steps is None else min(room, max(stated_steps, 1024)),
        "buffer_init_steps": min(_WARM_UP_STEPS, steps // 10) if steps else _WARM_UP_STEPS,
        "steps_per_update": round(ratio, 1),
        # One discrete choice seldom moves a return by more than its noise, so those look further.
        "n_step": min(3 if spec.actions.continuous else 6, behavior.time_horizon),
        "final_n_step": 1 if not spec.actions.continuous else None,
    }
    horizon = max(16, 2 * length, behavior.stated.get("hyperparameters", {}).get("n_step", 0))
    worthwhile = _OVERLAPPED_STEP if survey.in_own_process else _SLOW_STEP
    threaded = survey.step_seconds >= worthwhile and machine.cores > 1
    if behavior.stated.get("threaded", threaded):
        # So slow a game must not wait: most of its updates come from spare time.
        waits = survey.step_seconds * ratio >= _UPDATE_SECONDS
        tuning["steps_per_update"] = round(ratio * (1 + waits) * (1 + is_heavy), 1)
        tuning["fewest_steps_per_update"] = 0.5
    return {"hyperparameters": tuning, "time_horizon": horizon, "threaded": threaded}


def _proximal(
    trainer: str, behavior: BehaviorSettings, survey: Survey, steps: int | None
) -> dict[str, Any]:
    is_heavy, continuous = _encoder_work(survey.spec) > _MOST_WORK, survey.spec.actions.continuous
    # Each action's noise blurs the others' credit. More steps, and trust in the critic, mend that.
    is_blurred = continuous > _MANY_ACTIONS
    buffer = _power_of_two(max((steps or 0) / 400, 64 * continuous), 512, 8192)
    has_images = any(sensor.is_image for sensor in survey.spec.observations)
    stated = behavior.stated.get("hyperparameters", {})
    least_batch, epochs = (64 if has_images else 128), (8 if continuous else 4)
    if is_blurred:
        least_batch, epochs = 256, 4
    batch = min(max(buffer // 16, least_batch), stated.get("buffer_size", buffer))
    batch = max(batch, _sequence_length(behavior))
    # Rivals that take turns soon repeat a few games, and learn nothing of other positions. So there
    # a whole episode's entropy weighs about as much as its result.
    variety = min(max(survey.takes_turns / max(survey.episode_steps, 1), 0.01), 0.2)
    # Rivals would exploit a policy that has become predictable.
    keeps_entropy = survey.has_rivals or _is_endless(behavior)
    tuning = {
        "batch_size": batch,
        "buffer_size": max(buffer, stated.get("batch_size", batch)),
        "learning_rate": 1e-3 if buffer <= 1024 else 5e-4,
        "num_epoch": 2 if is_heavy or trainer == "poca" else epochs,
        "lambd": 0.8 if is_blurred or has_images else 0.95,
        "beta": 0.0 if continuous and not survey.spec.actions.branches else variety,
        "epsilon_schedule": "constant",
        "beta_schedule": "constant" if keeps_entropy else "linear",
        "max_grad_norm": 0.5,
        "normalize_returns": True,
        "await_reward": True,
        "max_kl": 0.3,  # a policy that is sure of itself can be lost in a few updates
        "shared_critic": is_heavy,
    }
    horizon = _power_of_two(buffer / 16, 32, 256) // (4 if has_images else 1)
    return {
        "hyperparameters": tuning,
        "time_horizon": max(horizon, _sequence_length(behavior)),
        "threaded": survey.step_seconds >= _SLOW_STEP,
    }


def _power_of_two(value: float, least: int, most: int) -> int:
    return min(max(1 << max(int(value), 1).bit_length() - 1, least), most)


def _describe(settings: BehaviorSettings, survey: Survey) -> list[str]:
    network, tuning = settings.network_settings, settings.hyperparameters
    parts = [f"Layers of {' and '.join(map(str, network.widths))}"]
    sensors = survey.spec.observations
    parts += ["normalised vectors"] * (network.normalize and any(s.is_vector for s in sensors))
    parts += [f"the {network.vis_encode_type} encoder"] * any(s.is_image for s in sensors)
    parts += ["memory, since earlier steps foretell what the present does not"] * (
        survey.needs_memory and bool(network.memory)
    )
    parts += ["self-play, since there are teams"] * bool(settings.self_play and survey.has_rivals)
    parts += [f"{network.action_modes} modes of action"] * ((network.action_modes or 1) > 1)
    if settings.trainer_type == "bc":
        return [", ".join(parts)]
    pace = f"batches of {tuning.batch_size}"
    if ratio := getattr(tuning, "steps_per_update", None):
        pace = f"an update every {ratio:g} steps"
    if settings.threaded:
        spare = getattr(tuning, "fewest_steps_per_update", None)
        pace += ", and more while it waits for the game" if spare else ", learned beside the game"
    timed = (
        f"A step takes the game {1000 * survey.step_seconds:.2g} ms"
        if survey.step_seconds
        else "The game was not timed"
    )
    return [", ".join(parts), f"{timed}: {pace}"]
