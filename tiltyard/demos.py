"""Reading and writing `.demo` files."""

from envs_api.demos.reader import read_demo
from envs_api.demos.recording import Recording
from envs_api.demos.writer import DemoWriter, write_demo

__all__ = ["DemoWriter", "Recording", "read_demo", "write_demo"]
