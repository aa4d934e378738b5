"""`network_settings`."""

from enum import StrEnum
from typing import Any, NewType

from attrs import frozen

from trainers.settings.fields import InvalidError, Lenient, setting
from trainers.settings.plugins import ENCODER_GROUP, Registry


class VisualEncoder(StrEnum):
    SIMPLE = "simple"
    NATURE_CNN = "nature_cnn"
    RESNET = "resnet"
    MATCH3 = "match3"
    FULLY_CONNECTED = "fully_connected"
    IMPALA = "impala"
    GRID = "grid"
    KEYPOINTS = "keypoints"


EncoderName = NewType("EncoderName", str)
OwnEncoder = NewType("OwnEncoder", str)  # module:name
#: A plug-in's function that builds its encoder, or None for one of ours.
ENCODERS = Registry[Any](ENCODER_GROUP, {kind.value: None for kind in VisualEncoder})


class Deviation(StrEnum):
    AUTO = "auto"
    FREE = "free"
    STATE_DEPENDENT = "state_dependent"


class ActionMean(StrEnum):
    AUTO = "auto"
    LINEAR = "linear"
    TANH = "tanh"


class GoalConditioning(StrEnum):
    HYPER = "hyper"
    NONE = "none"


class Activation(StrEnum):
    SWISH = "swish"
    RELU = "relu"
    LEAKY_RELU = "leaky_relu"
    TANH = "tanh"
    ELU = "elu"


@frozen
class MemorySettings(Lenient):
    sequence_length: int = setting(64, "Steps of backpropagation through time.", minimum=1)
    memory_size: int = setting(128, "The LSTM's hidden and cell state together. Even.", minimum=2)
    previous_action: bool = setting(False, "Feed it the last action. Not for Unity.", ours=True)
    previous_reward: bool = setting(False, "Feed it the last reward. Not for Unity.", ours=True)

    def __attrs_post_init__(self) -> None:
        if self.memory_size % 2:
            raise InvalidError("memory_size", "must be even: it is split between two states.")


DREAMER_MEMORY = MemorySettings(sequence_length=16)  # since it always has one


@frozen
class NetworkSettings(Lenient):
    normalize: bool = setting(False, "Standardise vector observations by running statistics.")
    hidden_units: int | tuple[int, ...] = setting(
        128, "The width of every dense layer, or a list with the width of each.", minimum=1
    )
    num_layers: int = setting(
        2,
        "Dense layers; 0 builds one. Unused if `hidden_units` is a list.",
        minimum=0,
        maximum=1000,
    )
    vis_encode_type: EncoderName = setting(
        "simple", f"The encoder for images. One of: {', '.join(VisualEncoder)}, or `module:name`."
    )
    encoders: dict[str, OwnEncoder] = setting(
        dict, "Your own, as `module:name`, by a sensor's name or number.", ours=True
    )
    critic_observations: tuple[str, ...] | None = setting(
        None,
        "Sensors that only the critics see, by name or number. Null follows the weights that a run "
        "starts from, and is otherwise any sensor named `critic`.",
        ours=True,
    )
    image_side: int | None = setting(
        None,
        "Longer sides of an image are averaged down by a whole factor, inside the model. Null "
        "follows the weights that a run starts from, and otherwise shrinks nothing.",
        minimum=1,
        ours=True,
    )
    normalize_images: bool = setting(
        False, "Standardise each image by one running mean and variance.", ours=True
    )
    memory: MemorySettings | None = setting(None, "Adds an LSTM.")
    goal_conditioning_type: GoalConditioning = setting(
        GoalConditioning.HYPER, "Whether goal observations generate the last layer's weights."
    )
    deterministic: bool = setting(False, "Take the most likely action, in training too.")
    activation: Activation = setting(Activation.SWISH, "Follows each dense layer.", ours=True)
    action_std: Deviation = setting(
        Deviation.AUTO,
        "The standard deviation of continuous actions. `auto` is state-dependent for sac, xqc "
        "and dreamer.",
        ours=True,
    )
    initial_std: float | None = setting(
        None,
        "Its initial value, for actions from -1 to 1. Null is 1/3, or 1 before a tanh.",
        minimum=1e-6,
        ours=True,
    )
    action_mean: ActionMean = setting(
        ActionMean.AUTO,
        "How the last layer gives the mean continuous action. `auto` follows the weights that "
        "a run starts from, and otherwise the trainer: tanh for sac and xqc.",
        ours=True,
    )
    action_modes: int | None = setting(
        None,
        "Mixture components for continuous actions. Only bc trains the mixture: other trainers "
        "take the most likely. Null follows the weights that a run starts from, or is 1.",
        minimum=1,
        ours=True,
    )
    batch_norm: bool | None = setting(
        None,
        "Batch normalisation in the actor, which only xqc trains. Null follows the "
        "weights that a run starts from, and is otherwise true for xqc without `memory`.",
        ours=True,
    )
    autoregressive: bool = setting(
        False, "Condition each discrete branch on the branches before it.", ours=True
    )

    @property
    def reads_previous(self) -> bool:
        return bool(self.memory and (self.memory.previous_action or self.memory.previous_reward))

    @property
    def own_encoders(self) -> set[str]:
        return {name for name in (self.vis_encode_type, *self.encoders.values()) if ":" in name}

    @property
    def widths(self) -> tuple[int, ...]:
        if isinstance(self.hidden_units, int):
            return (self.hidden_units,) * max(self.num_layers, 1)
        return self.hidden_units

    @property
    def sequence_length(self) -> int:
        return self.memory.sequence_length if self.memory else 1
