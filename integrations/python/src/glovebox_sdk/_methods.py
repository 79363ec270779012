"""The methods of glovebox.v1, as its descriptors give them."""

from typing import cast

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message


def method_of(reply: type[Message]) -> MethodDescriptor:
    """Each method has a reply type of its own, in its service's file."""
    for service in reply.DESCRIPTOR.file.services_by_name.values():
        for method in service.methods:
            if method.output_type.full_name == reply.DESCRIPTOR.full_name:
                return cast(MethodDescriptor, method)
    raise TypeError(f"no method replies with {reply.__name__}: give a type such as v1.GetSessionResponse")


def encode(method: MethodDescriptor, request: object) -> bytes:
    if not isinstance(request, Message) or request.DESCRIPTOR.full_name != method.input_type.full_name:
        raise TypeError(f"{method.name} takes {method.input_type.name}, not {type(request).__name__}")
    return request.SerializeToString()
