"""Building a user's own encoders."""

import copy
import inspect
import logging
from functools import cache

import torch
from torch import nn

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec, ObservationSpec
from trainers.settings.network import NetworkSettings
from trainers.settings.own_encoders import load_encoder
from trainers.settings.sensors import sensors_named

log = logging.getLogger(__name__)


def own_encoders_by_sensor(spec: BehaviorSpec, settings: NetworkSettings) -> dict[int, str]:
    sensors, for_images = list(enumerate(spec.observations)), settings.vis_encode_type
    chosen: dict[int, str] = {
        i: for_images for i, sensor in sensors if sensor.is_image and ":" in for_images
    }
    for key, name in settings.encoders.items():
        chosen |= dict.fromkeys(sensors_named(spec, key, "encoders"), name)
    return chosen


def own_encoder(name: str, sensor: ObservationSpec, outputs: int) -> tuple[nn.Module, int]:
    """The encoder, and the width of what it really gives. Each network gets its own copy."""
    source = load_encoder(name)
    if isinstance(source, nn.Module):
        module = copy.deepcopy(source)
    else:
        try:
            inspect.signature(source).bind(sensor.shape, outputs)
        except (TypeError, ValueError):
            raise TiltyardError(
                f"The encoder {name} must be a torch module, or make one from (shape, outputs)."
            ) from None
        module = source(sensor.shape, outputs)
    if not isinstance(module, nn.Module):
        raise TiltyardError(
            f"The encoder {name} gave a {type(module).__name__}, not a torch module."
        )
    # Acting and learning must compute one function, whatever else is in the batch.
    encoder = nn.Sequential(module).eval()
    for kind in {type(layer).__name__ for layer in module.modules()}:
        if "Dropout" in kind or "BatchNorm" in kind:
            _warn_of_evaluation_mode(name, kind)
    shape = 2, *sensor.shape
    try:
        with torch.no_grad():
            trial = encoder(torch.zeros(shape))
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise TiltyardError(
            f"The encoder {name} fails on '{sensor.name}', which comes as floats of shape "
            f"[agents, {', '.join(map(str, sensor.shape))}]: {error}"
        ) from error
    if not isinstance(trial, torch.Tensor) or trial.dim() < 2 or len(trial) != shape[0]:
        raise TiltyardError(f"The encoder {name} must give one tensor, with a row for each agent.")
    return encoder.append(nn.Flatten()) if trial.dim() > 2 else encoder, trial[0].numel()


@cache
def _warn_of_evaluation_mode(name: str, layer: str) -> None:
    log.warning("The encoder %s always runs in evaluation mode, and so does its %s.", name, layer)
