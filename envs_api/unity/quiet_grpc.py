"""grpcio, with two settings that it reads only as it loads."""

import os

# Its fork handlers only get in the way of launching players, and its log repeats, less clearly,
# errors that we report ourselves.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc as grpc
