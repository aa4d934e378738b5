"""One entry of `behaviors`, or `default_settings`."""

from typing import Any

from attrs import field, frozen

from trainers.settings.combinations import conflicts
from trainers.settings.fields import InvalidError, Lenient, setting
from trainers.settings.hyperparameters import (
    HYPERPARAMETERS,
    Hyperparameters,
    PPOHyperparameters,
)
from trainers.settings.network import NetworkSettings
from trainers.settings.presets import PRESETS
from trainers.settings.rewards import BONUSES, CloningSettings, SignalSettings

LONGEST_EPISODE = 10_000  # steps, at which one that is played for a score is cut off


@frozen
class SelfPlaySettings(Lenient):
    save_steps: int = setting(20000, "Learner steps between snapshots.", minimum=0)
    team_change: int = setting(
        100000, "Learner steps between changes of learning team: 5 times `save_steps`.", minimum=0
    )
    together_steps: int = setting(
        0,
        "Learner steps, once each team has had its turn, in which all play as the newest policy "
        "and learn. They are not rated.",
        minimum=0,
        ours=True,
    )
    swap_steps: int = setting(2000, "Opponent steps between changes of opponent.", minimum=0)
    window: int = setting(10, "Snapshots kept.", minimum=1)
    play_against_latest_model_ratio: float = setting(0.5, "The chance of facing the newest policy.")
    initial_elo: float = setting(1200.0, "The first rating.")
    magnet: float = setting(
        0.0,
        "For ppo and poca: the weight of the KL term towards a slowly moving copy of the policy.",
        minimum=0,
        ours=True,
    )
    magnet_steps: int = setting(
        20000, "Learner steps over which that copy follows the policy.", minimum=1, ours=True
    )


@frozen
class StoppingSettings:
    target_reward: float | None = setting(
        None, "Stop once the score reaches this, and fresh episodes confirm it."
    )
    patience: int | None = setting(None, "Stop after this many steps with no gain.", minimum=1)
    min_improvement: float = setting(0.0, "Less than this is no gain.", minimum=0)
    max_minutes: float | None = setting(
        None,
        "Stop after this long. A stopped run resumes with the minutes that it has left.",
        minimum=0,
    )
    min_episodes: int = setting(10, "The fewest episodes in a score.", minimum=1)
    plateau: bool = setting(
        False, "Stop once the score has stopped rising, by its own history.", ours=True
    )
    cooldown: float = setting(
        0.0,
        "The learning rate falls to 0 over this last share of the run, which a `plateau` begins.",
        minimum=0,
        maximum=1,
        ours=True,
    )


@frozen
class EvaluationSettings:
    interval: int = setting(10_000, "Steps between evaluations.", minimum=1)
    episodes: int = setting(10, "In each.", minimum=1)
    longest_episode: int = setting(
        LONGEST_EPISODE, "Episodes are cut off here, or at training's longest.", minimum=1
    )


@frozen
class BehaviorSettings:
    trainer_type: str = setting("ppo", f"One of: auto, {', '.join(HYPERPARAMETERS.built_in)}.")
    auto: bool = setting(
        False, "Choose what is not stated, even beside a `trainer_type`.", ours=True
    )
    preset: str | None = setting(
        None, f"What `auto` starts from, and it implies `auto`: {', '.join(PRESETS)}.", ours=True
    )
    hyperparameters: Hyperparameters = setting(PPOHyperparameters, "Those of the `trainer_type`.")
    checkpoint_interval: int = setting(500000, "Steps between checkpoints.", minimum=1)
    network_settings: NetworkSettings = setting(NetworkSettings, "The actor's and critics' shape.")
    reward_signals: dict[str, SignalSettings] = setting(
        lambda: {"extrinsic": SignalSettings()},
        "If given, the whole set. `extrinsic` is the game's. `false`, or `null` after `--set`, "
        "removes one.",
    )
    init_path: str | None = setting(None, "A checkpoint to start from, unless resuming.")
    keep_checkpoints: int = setting(5, "Numbered checkpoints kept, never under 2; 0 keeps all.")
    even_checkpoints: bool = setting(False, "Space `keep_checkpoints` evenly over the run.")
    max_steps: int | None = setting(
        500000, "Steps to train for, summed over agents. `null` is no limit.", minimum=0
    )
    time_horizon: int = setting(64, "The longest trajectory, in steps.", minimum=1)
    summary_freq: int = setting(50000, "Steps between statistics.", minimum=1)
    threaded: bool = setting(
        False,
        "Play on during updates, so runs do not repeat. True for appo and impala if unstated.",
    )
    self_play: SelfPlaySettings | None = setting(None, "Train against past versions.")
    behavioral_cloning: CloningSettings | None = setting(None, "Imitate demonstrations directly.")
    early_stopping: StoppingSettings | None = setting(None, "Stop before `max_steps`.", ours=True)
    evaluation: EvaluationSettings | None = setting(
        None,
        "Also score frozen weights, in a second copy of the game if there can be one.",
        ours=True,
    )
    #: With `auto`, what the user wrote. The fields above are placeholders for the rest.
    stated: dict[str, Any] = field(factory=dict, kw_only=True)

    def __attrs_post_init__(self) -> None:
        parts = self.hyperparameters, self.network_settings, self.reward_signals, self.time_horizon
        if conflict := next(conflicts(*parts, self.behavioral_cloning), None):
            raise conflict
        if self.evaluation and self.trainer_type == "bc":
            raise InvalidError("evaluation", "is not for bc. Set its audition_episodes.")
        if not self.reward_signals:
            raise InvalidError("reward_signals", "needs at least one signal, such as extrinsic.")
        if self.trainer_type == "bc" and not self.behavioral_cloning:
            raise InvalidError("trainer_type", "is bc, which needs behavioral_cloning.demo_path.")

    @property
    def replays_demonstrations(self) -> bool:
        if not (cloning := self.behavioral_cloning):
            return False
        return self.trainer_type == "xqc" if cloning.in_replay is None else cloning.in_replay

    @property
    def seeks_game_reward(self) -> bool:
        """Whether the game's reward is its main aim, and so can say which policy is better."""
        aims = {
            name: signal.strength
            for name, signal in self.reward_signals.items()
            if name not in BONUSES
        }
        return 0 < aims.get("extrinsic", 0) == max(aims.values())

    @property
    def own_encoders(self) -> set[str]:
        holders = self, *self.reward_signals.values()
        networks = filter(None, (getattr(each, "network_settings", None) for each in holders))
        return {name for network in networks for name in network.own_encoders}
