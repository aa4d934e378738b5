"""Compile the .proto files: `python protobuf-definitions/generate.py [OUTPUT]`.

The result is a descriptor set rather than Python modules, because generated modules refuse any
protobuf runtime older than their generator.
"""

import sys
from pathlib import Path

from grpc_tools import protoc

HERE = Path(__file__).resolve().parent
CHECKED_IN = HERE.parent / "envs_api" / "unity" / "protocol.binpb"

if __name__ == "__main__":
    output = sys.argv[1] if len(sys.argv) > 1 else CHECKED_IN
    sources = sorted(path.relative_to(HERE).as_posix() for path in HERE.rglob("*.proto"))
    sys.exit(protoc.main(["protoc", f"-I{HERE}", f"--descriptor_set_out={output}", *sources]))
