"""`reward_signals` and `behavioral_cloning`."""

from enum import StrEnum

from attrs import frozen

from envs_api.specs import ImageLayout, Pairing
from trainers.settings.fields import REQUIRED, Lenient, setting
from trainers.settings.network import NetworkSettings


@frozen(slots=False)
class DemonstrationSource:
    demo_path: str = setting(REQUIRED, "A `.demo` file, or a folder of them.")
    demo_pairing: Pairing = setting(
        Pairing.AUTO, "Which record holds the action taken on an observation.", ours=True
    )
    demo_image_layout: ImageLayout = setting(
        ImageLayout.AUTO, "How the recording's images are laid out.", ours=True
    )


@frozen
class SignalSettings:
    gamma: float = setting(0.99, "This reward's discount.", minimum=0, maximum=1)
    strength: float = setting(1.0, "Multiplies this reward.")
    network_settings: NetworkSettings = setting(
        NetworkSettings, "The signal's own network, if it has one. `memory` is ignored."
    )


@frozen
class LearnedSignalSettings(SignalSettings):
    learning_rate: float = setting(3e-4, "Constant.", minimum=0)
    encoding_size: int | None = setting(
        None, "Obsolete. Sets `hidden_units` if there are no `network_settings`.", minimum=1
    )


@frozen
class RNDSettings(LearnedSignalSettings):
    learning_rate: float = setting(1e-4, "Constant.", minimum=0)


class RewardForm(StrEnum):
    POSITIVE = "positive"
    UNBIASED = "unbiased"


@frozen
class GAILSettings(DemonstrationSource, LearnedSignalSettings):
    use_actions: bool = setting(False, "The discriminator also sees actions and episode ends.")
    use_vail: bool = setting(False, "Add a variational bottleneck.")
    reward_form: RewardForm = setting(
        RewardForm.POSITIVE,
        "`positive` is -log(1 - D), which favours long episodes; `unbiased` is log D - log(1 - D).",
        ours=True,
    )


@frozen
class CloningSettings(DemonstrationSource, Lenient):
    steps: int = setting(0, "Cloning fades out by this step; 0 never fades.", minimum=0)
    strength: float = setting(1.0, "Multiplies the trainer's learning rate.", minimum=0)
    samples_per_update: int = setting(0, "The most steps in one pass; 0 is all.", minimum=0)
    num_epoch: int | None = setting(None, "Passes after each update; null is 3.", minimum=0)
    batch_size: int | None = setting(None, "Null is the trainer's.", minimum=0)


SIGNAL_SETTINGS: dict[str, type[SignalSettings]] = {
    "extrinsic": SignalSettings,
    "gail": GAILSettings,
    "curiosity": LearnedSignalSettings,
    "rnd": RNDSettings,
}
