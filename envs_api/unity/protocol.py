"""The protocol's message classes and constants.

Classes are built from a descriptor set in a private pool, so they work with any protobuf runtime
and do not clash with ML-Agents' own classes in the same process.
"""

import re
from importlib.resources import files
from types import SimpleNamespace
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from envs_api.errors import ProtocolError

Message: TypeAlias = Any  # the classes exist only at run time

SERVICE = "communicator_objects.UnityToExternalProto"
METHOD = "Exchange"
COMMUNICATION_VERSION = "1.5.0"
EDITOR_PORT = 5004
BASE_PORT = 5005
MAX_MESSAGE_BYTES = 2**30

OK, GOODBYE = 200, 400
RESET, QUIT = 1, 2  # a command of 0 is a step
PNG = 1
GOAL_SIGNAL = 1
CONTINUOUS_SPACE = 1
PLAIN_AXIS, SPATIAL_AXIS, VARIABLE_AXIS = 1, 2, 4

_Field = descriptor_pb2.FieldDescriptorProto


def _load_classes(*, floats_as_bytes: bool) -> SimpleNamespace:
    compiled = files(__package__).joinpath("protocol.binpb").read_bytes()
    pool, classes = descriptor_pool.DescriptorPool(), SimpleNamespace()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        for message in file.message_type:
            for field in (f for part in (message, *message.nested_type) for f in part.field):
                repeated = field.label == _Field.LABEL_REPEATED
                if floats_as_bytes and repeated and field.type == _Field.TYPE_FLOAT:
                    field.type, field.label = _Field.TYPE_BYTES, _Field.LABEL_OPTIONAL
        pool.Add(file)
        for name, described in pool.FindFileByName(file.name).message_types_by_name.items():
            setattr(classes, name, message_factory.GetMessageClass(described))
    return classes


#: The messages exactly as the .proto files state them.
plain = _load_classes(floats_as_bytes=False)

#: The same messages with each list of floats seen as `bytes`. The two are identical on the wire,
#: and bytes pass to and from NumPy without a Python object for each number.
packed = _load_classes(floats_as_bytes=True)


def float_bytes(message: Message, field: str) -> bytes:
    """A float list of a `packed` message, even if its sender tagged each number separately."""
    if data := getattr(message, field):
        return bytes(data)
    # Separately tagged numbers are kept as unknown fields; the plain class reads and packs them.
    is_action = message.DESCRIPTOR.name == "AgentActionProto"
    kind = plain.AgentActionProto if is_action else plain.ObservationProto.FloatData
    repacked = parse(kind, message.SerializeToString()).SerializeToString()
    return bytes(getattr(parse(type(message), repacked), field))


def parse(kind: Message, data: bytes) -> Message:
    try:
        return kind.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise ProtocolError(f"the data is not a valid {kind.DESCRIPTOR.name}") from error


def all_capabilities() -> dict[str, bool]:
    return {field.name: True for field in plain.UnityRLCapabilitiesProto.DESCRIPTOR.fields}


def version_numbers(version: str) -> tuple[int, ...]:
    """(2, 3, 0) for "2.3.0-exp.3". Empty if the text does not start with a number."""
    numbers = re.match(r"\d{1,9}(\.\d{1,9})*", version, re.ASCII)
    return tuple(map(int, numbers[0].split("."))) if numbers else ()
