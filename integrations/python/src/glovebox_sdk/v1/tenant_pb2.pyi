from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Tenant(_message.Message):
    __slots__ = ("name", "quota", "policy_ceiling", "default_policy", "use_operator_model_key")
    NAME_FIELD_NUMBER: _ClassVar[int]
    QUOTA_FIELD_NUMBER: _ClassVar[int]
    POLICY_CEILING_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_POLICY_FIELD_NUMBER: _ClassVar[int]
    USE_OPERATOR_MODEL_KEY_FIELD_NUMBER: _ClassVar[int]
    name: str
    quota: Quota
    policy_ceiling: str
    default_policy: str
    use_operator_model_key: bool
    def __init__(self, name: _Optional[str] = ..., quota: _Optional[_Union[Quota, _Mapping]] = ..., policy_ceiling: _Optional[str] = ..., default_policy: _Optional[str] = ..., use_operator_model_key: bool = ...) -> None: ...

class Quota(_message.Message):
    __slots__ = ("sessions", "vcpus", "memory_bytes", "disk_bytes", "max_lifetime", "tokens", "models", "journal_bytes", "open_streams", "calls_per_second", "template_bytes", "paused_memory_bytes", "baseline_bytes", "image_bytes", "snapshot_bytes")
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    VCPUS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_LIFETIME_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    JOURNAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    OPEN_STREAMS_FIELD_NUMBER: _ClassVar[int]
    CALLS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    TEMPLATE_BYTES_FIELD_NUMBER: _ClassVar[int]
    PAUSED_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    BASELINE_BYTES_FIELD_NUMBER: _ClassVar[int]
    IMAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_BYTES_FIELD_NUMBER: _ClassVar[int]
    sessions: int
    vcpus: int
    memory_bytes: int
    disk_bytes: int
    max_lifetime: _duration_pb2.Duration
    tokens: int
    models: _containers.RepeatedScalarFieldContainer[str]
    journal_bytes: int
    open_streams: int
    calls_per_second: int
    template_bytes: int
    paused_memory_bytes: int
    baseline_bytes: int
    image_bytes: int
    snapshot_bytes: int
    def __init__(self, sessions: _Optional[int] = ..., vcpus: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., disk_bytes: _Optional[int] = ..., max_lifetime: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., tokens: _Optional[int] = ..., models: _Optional[_Iterable[str]] = ..., journal_bytes: _Optional[int] = ..., open_streams: _Optional[int] = ..., calls_per_second: _Optional[int] = ..., template_bytes: _Optional[int] = ..., paused_memory_bytes: _Optional[int] = ..., baseline_bytes: _Optional[int] = ..., image_bytes: _Optional[int] = ..., snapshot_bytes: _Optional[int] = ...) -> None: ...
