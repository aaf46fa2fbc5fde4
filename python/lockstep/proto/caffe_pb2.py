"""All messages and enums of the schema, under the names that Caffe's generated module has."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper


def _definitions() -> dict[str, Any]:
    schema = (Path(__file__).parents[1] / "schema.pb").read_bytes()
    pool = descriptor_pool.DescriptorPool()
    names: dict[str, Any] = {}
    for source in descriptor_pb2.FileDescriptorSet.FromString(schema).file:
        file = pool.AddSerializedFile(source.SerializeToString())
        for name, message in file.message_types_by_name.items():
            names[name] = message_factory.GetMessageClass(message)
            names[name].__module__ = __name__  # For pickle.
        for name, enum in file.enum_types_by_name.items():
            names[name] = EnumTypeWrapper(enum)
            names.update(names[name].items())
    return names


globals().update(_definitions())

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
