"""Where the generated messages are registered."""

from google.protobuf import descriptor_pool, duration_pb2, field_mask_pb2, timestamp_pb2

# A pool takes one version of each .proto file, and the Inspect provider's copy of this package may be of another
# release. Only in the default pool do messages take the caller's Duration and Timestamp objects.
if __package__ == "glovebox_sdk":
    POOL = descriptor_pool.Default()
else:
    POOL = descriptor_pool.DescriptorPool()
    for _module in (duration_pb2, field_mask_pb2, timestamp_pb2):
        POOL.AddSerializedFile(_module.DESCRIPTOR.serialized_pb)
