"""What a plug-in builds on."""

from trainers.extend import *  # noqa: F403
from trainers.extend import __all__ as __all__
