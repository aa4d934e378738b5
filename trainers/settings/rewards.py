"""`reward_signals` and `behavioral_cloning`."""

from enum import StrEnum

from attrs import frozen

from envs_api.specs import ImageLayout, Pairing
from trainers.settings.fields import REQUIRED, InvalidError, Lenient, setting
from trainers.settings.network import NetworkSettings
from trainers.settings.plugins import SIGNAL_GROUP, Registry

#: The signals that pay for exploring, and are no aim in themselves.
BONUSES = "curiosity", "rnd"


@frozen(slots=False)
class DemonstrationSource:
    demo_path: str = setting(REQUIRED, "A `.demo` file, or a folder of them.")
    demo_pairing: Pairing = setting(
        Pairing.AUTO, "Which record holds the action taken on an observation.", ours=True
    )
    demo_image_layout: ImageLayout = setting(
        ImageLayout.AUTO, "How the recording's images are laid out.", ours=True
    )
    demo_clip_actions: bool = setting(
        False, "Clip continuous actions even if many lie well outside ±1.", ours=True
    )


class Clipping(StrEnum):
    NONE = "none"
    ABS_ONE = "abs_one"
    SOFT_ASYMMETRIC = "soft_asymmetric"


class Scaling(StrEnum):
    NONE = "none"
    OVERALL = "overall"
    PER_ENVIRONMENT = "per_environment"
    RETURNS = "returns"


@frozen
class SignalSettings:
    gamma: float = setting(0.99, "This reward's discount.", minimum=0, maximum=1)
    strength: float = setting(1.0, "Multiplies this reward.")
    network_settings: NetworkSettings = setting(
        NetworkSettings, "The signal's own network, if it has one. `memory` is ignored."
    )
    clip: Clipping = setting(Clipping.NONE, "Applied before `normalize` and `strength`.", ours=True)
    normalize: Scaling = setting(
        Scaling.NONE,
        "Standardise the reward. `returns` only divides it by the return's standard deviation.",
        ours=True,
    )
    episodic: bool | None = setting(
        None,
        "Whether its return stops at a termination. Null is false for curiosity and rnd only.",
        ours=True,
    )


@frozen
class LearnedSignalSettings(SignalSettings):
    learning_rate: float = setting(3e-4, "Its learning rate, which is constant.", minimum=0)
    encoding_size: int | None = setting(
        None, "Obsolete. Sets `hidden_units` if there are no `network_settings`.", minimum=1
    )


@frozen
class RNDSettings(LearnedSignalSettings):
    learning_rate: float = setting(1e-4, "Its learning rate, which is constant.", minimum=0)
    relative: bool = setting(
        False,
        "Pay from 0 to 1, by the error beside its recent mean, so that the bonus does not vanish "
        "as its network learns.",
        ours=True,
    )


class RewardForm(StrEnum):
    POSITIVE = "positive"
    UNBIASED = "unbiased"
    OUTCOME = "outcome"


@frozen
class GAILSettings(DemonstrationSource, LearnedSignalSettings):
    use_actions: bool = setting(False, "The discriminator also sees actions and episode ends.")
    use_vail: bool = setting(False, "Add a variational bottleneck.")
    reward_form: RewardForm = setting(
        RewardForm.POSITIVE,
        "`positive` is -log(1 - D), which favours long episodes; `unbiased` is log D - log(1 - D); "
        "`outcome` is 2D - 1 of the next observation, with termination as an absorbing state.",
        ours=True,
    )

    def __attrs_post_init__(self) -> None:
        if self.use_vail and self.reward_form is RewardForm.OUTCOME:
            raise InvalidError("use_vail", "does not go with `reward_form: outcome`. Remove one.")


class Payment(StrEnum):
    EPISODE_END = "episode_end"
    CHANGE = "change"


@frozen
class DiscriminatorSettings(LearnedSignalSettings):
    examples_path: str = setting(
        REQUIRED, "Wanted outcomes: a folder of images, or demonstrations, whose endings are used."
    )
    learning_rate: float = setting(1e-4, "Its learning rate, which is constant.", minimum=0)
    payment: Payment = setting(
        Payment.EPISODE_END, "The final observation's score, or each step's change in score."
    )
    sensor: int | None = setting(
        None, "The sensor to score. Null is all, or the one that the images fit.", minimum=0
    )


@frozen
class CloningSettings(DemonstrationSource, Lenient):
    steps: int = setting(0, "Cloning is annealed to zero by this step; 0 never anneals.", minimum=0)
    strength: float = setting(1.0, "Multiplies the trainer's learning rate.", minimum=0)
    samples_per_update: int = setting(0, "The most steps in one pass; 0 is all.", minimum=0)
    num_epoch: int | None = setting(None, "Passes after each update; null is 3.", minimum=0)
    batch_size: int | None = setting(None, "Null is the trainer's.", minimum=0)
    in_replay: bool | None = setting(
        None,
        "Under xqc, sac or dqn, demonstrations make up a quarter of every replay batch. "
        "Null is true for xqc only.",
        ours=True,
    )


SIGNAL_SETTINGS = Registry[type[SignalSettings]](
    SIGNAL_GROUP,
    {
        "extrinsic": SignalSettings,
        "gail": GAILSettings,
        "curiosity": LearnedSignalSettings,
        "rnd": RNDSettings,
        "discriminator": DiscriminatorSettings,
    },
    lambda signal: signal.Settings,
)
