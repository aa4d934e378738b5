"""Both sides of Unity ML-Agents' protocol."""

import os

# gRPC reads these as it loads. Its fork handlers only get in the way of launching players, and
# its log repeats, less clearly, errors that we report ourselves.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

__all__: list[str] = []
