"""Reading and writing `.demo` files."""

from envs_api.demos import *  # noqa: F403
from envs_api.demos import __all__ as __all__
