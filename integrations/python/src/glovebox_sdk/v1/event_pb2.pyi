from . import agent_pb2 as _agent_pb2
from . import approval_pb2 as _approval_pb2
from . import link_pb2 as _link_pb2
from . import process_pb2 as _process_pb2
from . import session_pb2 as _session_pb2
from . import snapshot_pb2 as _snapshot_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FileOperation(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FILE_OPERATION_UNSPECIFIED: _ClassVar[FileOperation]
    FILE_OPERATION_WRITE: _ClassVar[FileOperation]
    FILE_OPERATION_IMPORT: _ClassVar[FileOperation]
    FILE_OPERATION_RENAME: _ClassVar[FileOperation]
    FILE_OPERATION_REMOVE: _ClassVar[FileOperation]
    FILE_OPERATION_MAKE_DIRECTORY: _ClassVar[FileOperation]

class NetworkKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    NETWORK_KIND_UNSPECIFIED: _ClassVar[NetworkKind]
    NETWORK_KIND_DNS: _ClassVar[NetworkKind]
    NETWORK_KIND_CONNECTION: _ClassVar[NetworkKind]
    NETWORK_KIND_REQUEST: _ClassVar[NetworkKind]

class LiveKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LIVE_KIND_UNSPECIFIED: _ClassVar[LiveKind]
    LIVE_KIND_TEXT: _ClassVar[LiveKind]
    LIVE_KIND_THINKING: _ClassVar[LiveKind]
    LIVE_KIND_OUTPUT: _ClassVar[LiveKind]
FILE_OPERATION_UNSPECIFIED: FileOperation
FILE_OPERATION_WRITE: FileOperation
FILE_OPERATION_IMPORT: FileOperation
FILE_OPERATION_RENAME: FileOperation
FILE_OPERATION_REMOVE: FileOperation
FILE_OPERATION_MAKE_DIRECTORY: FileOperation
NETWORK_KIND_UNSPECIFIED: NetworkKind
NETWORK_KIND_DNS: NetworkKind
NETWORK_KIND_CONNECTION: NetworkKind
NETWORK_KIND_REQUEST: NetworkKind
LIVE_KIND_UNSPECIFIED: LiveKind
LIVE_KIND_TEXT: LiveKind
LIVE_KIND_THINKING: LiveKind
LIVE_KIND_OUTPUT: LiveKind

class Event(_message.Message):
    __slots__ = ("offset", "time", "call_ids", "state_changed", "policy_changed", "process_started", "process_exited", "network", "network_summary", "approval_requested", "approval_answered", "agent", "network_opened", "file_change_started", "file_change_ended", "snapshot_taken", "rewound", "link_created", "link_deleted", "link_request")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    CALL_IDS_FIELD_NUMBER: _ClassVar[int]
    STATE_CHANGED_FIELD_NUMBER: _ClassVar[int]
    POLICY_CHANGED_FIELD_NUMBER: _ClassVar[int]
    PROCESS_STARTED_FIELD_NUMBER: _ClassVar[int]
    PROCESS_EXITED_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    NETWORK_SUMMARY_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_REQUESTED_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_ANSWERED_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    NETWORK_OPENED_FIELD_NUMBER: _ClassVar[int]
    FILE_CHANGE_STARTED_FIELD_NUMBER: _ClassVar[int]
    FILE_CHANGE_ENDED_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_TAKEN_FIELD_NUMBER: _ClassVar[int]
    REWOUND_FIELD_NUMBER: _ClassVar[int]
    LINK_CREATED_FIELD_NUMBER: _ClassVar[int]
    LINK_DELETED_FIELD_NUMBER: _ClassVar[int]
    LINK_REQUEST_FIELD_NUMBER: _ClassVar[int]
    offset: int
    time: _timestamp_pb2.Timestamp
    call_ids: _containers.RepeatedScalarFieldContainer[str]
    state_changed: StateChanged
    policy_changed: PolicyChanged
    process_started: ProcessStarted
    process_exited: ProcessExited
    network: NetworkEvent
    network_summary: NetworkSummary
    approval_requested: _approval_pb2.Approval
    approval_answered: _approval_pb2.ApprovalAnswer
    agent: _agent_pb2.AgentEvent
    network_opened: NetworkEvent
    file_change_started: FileChangeStarted
    file_change_ended: FileChangeEnded
    snapshot_taken: _snapshot_pb2.Snapshot
    rewound: _snapshot_pb2.Snapshot
    link_created: _link_pb2.Link
    link_deleted: _link_pb2.Link
    link_request: _link_pb2.LinkRequest
    def __init__(self, offset: _Optional[int] = ..., time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., call_ids: _Optional[_Iterable[str]] = ..., state_changed: _Optional[_Union[StateChanged, _Mapping]] = ..., policy_changed: _Optional[_Union[PolicyChanged, _Mapping]] = ..., process_started: _Optional[_Union[ProcessStarted, _Mapping]] = ..., process_exited: _Optional[_Union[ProcessExited, _Mapping]] = ..., network: _Optional[_Union[NetworkEvent, _Mapping]] = ..., network_summary: _Optional[_Union[NetworkSummary, _Mapping]] = ..., approval_requested: _Optional[_Union[_approval_pb2.Approval, _Mapping]] = ..., approval_answered: _Optional[_Union[_approval_pb2.ApprovalAnswer, _Mapping]] = ..., agent: _Optional[_Union[_agent_pb2.AgentEvent, _Mapping]] = ..., network_opened: _Optional[_Union[NetworkEvent, _Mapping]] = ..., file_change_started: _Optional[_Union[FileChangeStarted, _Mapping]] = ..., file_change_ended: _Optional[_Union[FileChangeEnded, _Mapping]] = ..., snapshot_taken: _Optional[_Union[_snapshot_pb2.Snapshot, _Mapping]] = ..., rewound: _Optional[_Union[_snapshot_pb2.Snapshot, _Mapping]] = ..., link_created: _Optional[_Union[_link_pb2.Link, _Mapping]] = ..., link_deleted: _Optional[_Union[_link_pb2.Link, _Mapping]] = ..., link_request: _Optional[_Union[_link_pb2.LinkRequest, _Mapping]] = ...) -> None: ...

class StateChanged(_message.Message):
    __slots__ = ("state", "reason", "generation", "stalled")
    STATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    STALLED_FIELD_NUMBER: _ClassVar[int]
    state: _session_pb2.SessionState
    reason: str
    generation: int
    stalled: bool
    def __init__(self, state: _Optional[_Union[_session_pb2.SessionState, str]] = ..., reason: _Optional[str] = ..., generation: _Optional[int] = ..., stalled: bool = ...) -> None: ...

class PolicyChanged(_message.Message):
    __slots__ = ("policy",)
    POLICY_FIELD_NUMBER: _ClassVar[int]
    policy: str
    def __init__(self, policy: _Optional[str] = ...) -> None: ...

class ProcessStarted(_message.Message):
    __slots__ = ("process_id", "argv", "user")
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    ARGV_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    process_id: str
    argv: _containers.RepeatedScalarFieldContainer[str]
    user: str
    def __init__(self, process_id: _Optional[str] = ..., argv: _Optional[_Iterable[str]] = ..., user: _Optional[str] = ...) -> None: ...

class ProcessExited(_message.Message):
    __slots__ = ("process_id", "exit")
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    EXIT_FIELD_NUMBER: _ClassVar[int]
    process_id: str
    exit: _process_pb2.ProcessExit
    def __init__(self, process_id: _Optional[str] = ..., exit: _Optional[_Union[_process_pb2.ProcessExit, _Mapping]] = ...) -> None: ...

class FileChangeStarted(_message.Message):
    __slots__ = ("operation", "path", "new_path", "user")
    OPERATION_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    NEW_PATH_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    operation: FileOperation
    path: str
    new_path: str
    user: str
    def __init__(self, operation: _Optional[_Union[FileOperation, str]] = ..., path: _Optional[str] = ..., new_path: _Optional[str] = ..., user: _Optional[str] = ...) -> None: ...

class FileChangeEnded(_message.Message):
    __slots__ = ("started_offset", "bytes", "error")
    STARTED_OFFSET_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    started_offset: int
    bytes: int
    error: str
    def __init__(self, started_offset: _Optional[int] = ..., bytes: _Optional[int] = ..., error: _Optional[str] = ...) -> None: ...

class NetworkEvent(_message.Message):
    __slots__ = ("kind", "allowed", "host", "port", "method", "path", "status", "bytes_sent", "bytes_received", "rule", "code", "explanation", "opened_offset")
    KIND_FIELD_NUMBER: _ClassVar[int]
    ALLOWED_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    BYTES_SENT_FIELD_NUMBER: _ClassVar[int]
    BYTES_RECEIVED_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    OPENED_OFFSET_FIELD_NUMBER: _ClassVar[int]
    kind: NetworkKind
    allowed: bool
    host: str
    port: int
    method: str
    path: str
    status: int
    bytes_sent: int
    bytes_received: int
    rule: str
    code: str
    explanation: str
    opened_offset: int
    def __init__(self, kind: _Optional[_Union[NetworkKind, str]] = ..., allowed: bool = ..., host: _Optional[str] = ..., port: _Optional[int] = ..., method: _Optional[str] = ..., path: _Optional[str] = ..., status: _Optional[int] = ..., bytes_sent: _Optional[int] = ..., bytes_received: _Optional[int] = ..., rule: _Optional[str] = ..., code: _Optional[str] = ..., explanation: _Optional[str] = ..., opened_offset: _Optional[int] = ...) -> None: ...

class NetworkSummary(_message.Message):
    __slots__ = ("allowed", "denied", "bytes_sent", "bytes_received", "hosts")
    ALLOWED_FIELD_NUMBER: _ClassVar[int]
    DENIED_FIELD_NUMBER: _ClassVar[int]
    BYTES_SENT_FIELD_NUMBER: _ClassVar[int]
    BYTES_RECEIVED_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    allowed: int
    denied: int
    bytes_sent: int
    bytes_received: int
    hosts: _containers.RepeatedCompositeFieldContainer[HostSummary]
    def __init__(self, allowed: _Optional[int] = ..., denied: _Optional[int] = ..., bytes_sent: _Optional[int] = ..., bytes_received: _Optional[int] = ..., hosts: _Optional[_Iterable[_Union[HostSummary, _Mapping]]] = ...) -> None: ...

class HostSummary(_message.Message):
    __slots__ = ("host", "allowed", "events", "bytes_sent", "bytes_received")
    HOST_FIELD_NUMBER: _ClassVar[int]
    ALLOWED_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    BYTES_SENT_FIELD_NUMBER: _ClassVar[int]
    BYTES_RECEIVED_FIELD_NUMBER: _ClassVar[int]
    host: str
    allowed: bool
    events: int
    bytes_sent: int
    bytes_received: int
    def __init__(self, host: _Optional[str] = ..., allowed: bool = ..., events: _Optional[int] = ..., bytes_sent: _Optional[int] = ..., bytes_received: _Optional[int] = ...) -> None: ...

class ListEventsRequest(_message.Message):
    __slots__ = ("session_id", "offset", "page_size", "kinds", "last")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    KINDS_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    offset: int
    page_size: int
    kinds: _containers.RepeatedScalarFieldContainer[str]
    last: int
    def __init__(self, session_id: _Optional[str] = ..., offset: _Optional[int] = ..., page_size: _Optional[int] = ..., kinds: _Optional[_Iterable[str]] = ..., last: _Optional[int] = ...) -> None: ...

class ListEventsResponse(_message.Message):
    __slots__ = ("events", "next_offset")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    NEXT_OFFSET_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[Event]
    next_offset: int
    def __init__(self, events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ..., next_offset: _Optional[int] = ...) -> None: ...

class FollowEventsRequest(_message.Message):
    __slots__ = ("session_id", "offset", "kinds", "live")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    KINDS_FIELD_NUMBER: _ClassVar[int]
    LIVE_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    offset: int
    kinds: _containers.RepeatedScalarFieldContainer[str]
    live: bool
    def __init__(self, session_id: _Optional[str] = ..., offset: _Optional[int] = ..., kinds: _Optional[_Iterable[str]] = ..., live: bool = ...) -> None: ...

class FollowEventsResponse(_message.Message):
    __slots__ = ("event", "live")
    EVENT_FIELD_NUMBER: _ClassVar[int]
    LIVE_FIELD_NUMBER: _ClassVar[int]
    event: Event
    live: LiveOutput
    def __init__(self, event: _Optional[_Union[Event, _Mapping]] = ..., live: _Optional[_Union[LiveOutput, _Mapping]] = ...) -> None: ...

class LiveOutput(_message.Message):
    __slots__ = ("kind", "data", "call_id", "first", "skipped")
    KIND_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    kind: LiveKind
    data: bytes
    call_id: str
    first: bool
    skipped: int
    def __init__(self, kind: _Optional[_Union[LiveKind, str]] = ..., data: _Optional[bytes] = ..., call_id: _Optional[str] = ..., first: bool = ..., skipped: _Optional[int] = ...) -> None: ...
