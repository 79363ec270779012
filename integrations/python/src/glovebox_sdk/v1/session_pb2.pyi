from . import agent_pb2 as _agent_pb2
from . import approval_pb2 as _approval_pb2
from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SessionState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SESSION_STATE_UNSPECIFIED: _ClassVar[SessionState]
    SESSION_STATE_STARTING: _ClassVar[SessionState]
    SESSION_STATE_RUNNING: _ClassVar[SessionState]
    SESSION_STATE_PAUSED: _ClassVar[SessionState]
    SESSION_STATE_STOPPED: _ClassVar[SessionState]
    SESSION_STATE_ENDED: _ClassVar[SessionState]

class AgentFeature(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    AGENT_FEATURE_UNSPECIFIED: _ClassVar[AgentFeature]
    AGENT_FEATURE_EXACT_EXPORT: _ClassVar[AgentFeature]
    AGENT_FEATURE_STAT_WRITABLE: _ClassVar[AgentFeature]
    AGENT_FEATURE_QUICK_DIFF: _ClassVar[AgentFeature]

class DiffDetail(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DIFF_DETAIL_UNSPECIFIED: _ClassVar[DiffDetail]
    DIFF_DETAIL_COUNTS: _ClassVar[DiffDetail]
    DIFF_DETAIL_NAMES: _ClassVar[DiffDetail]

class FileDiffKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FILE_DIFF_KIND_UNSPECIFIED: _ClassVar[FileDiffKind]
    FILE_DIFF_KIND_ADDED: _ClassVar[FileDiffKind]
    FILE_DIFF_KIND_MODIFIED: _ClassVar[FileDiffKind]
    FILE_DIFF_KIND_DELETED: _ClassVar[FileDiffKind]
SESSION_STATE_UNSPECIFIED: SessionState
SESSION_STATE_STARTING: SessionState
SESSION_STATE_RUNNING: SessionState
SESSION_STATE_PAUSED: SessionState
SESSION_STATE_STOPPED: SessionState
SESSION_STATE_ENDED: SessionState
AGENT_FEATURE_UNSPECIFIED: AgentFeature
AGENT_FEATURE_EXACT_EXPORT: AgentFeature
AGENT_FEATURE_STAT_WRITABLE: AgentFeature
AGENT_FEATURE_QUICK_DIFF: AgentFeature
DIFF_DETAIL_UNSPECIFIED: DiffDetail
DIFF_DETAIL_COUNTS: DiffDetail
DIFF_DETAIL_NAMES: DiffDetail
FILE_DIFF_KIND_UNSPECIFIED: FileDiffKind
FILE_DIFF_KIND_ADDED: FileDiffKind
FILE_DIFF_KIND_MODIFIED: FileDiffKind
FILE_DIFF_KIND_DELETED: FileDiffKind

class SessionSpec(_message.Message):
    __slots__ = ("image", "user", "env", "writable_root", "vcpus", "memory_bytes", "disk_bytes", "lifetime", "idle_timeout", "pause_when_idle", "pause_when_expired", "policy", "labels", "approval_timeout", "project_dir")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    WRITABLE_ROOT_FIELD_NUMBER: _ClassVar[int]
    VCPUS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    LIFETIME_FIELD_NUMBER: _ClassVar[int]
    IDLE_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    PAUSE_WHEN_IDLE_FIELD_NUMBER: _ClassVar[int]
    PAUSE_WHEN_EXPIRED_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    PROJECT_DIR_FIELD_NUMBER: _ClassVar[int]
    image: str
    user: str
    env: _containers.ScalarMap[str, str]
    writable_root: bool
    vcpus: int
    memory_bytes: int
    disk_bytes: int
    lifetime: _duration_pb2.Duration
    idle_timeout: _duration_pb2.Duration
    pause_when_idle: bool
    pause_when_expired: bool
    policy: str
    labels: _containers.ScalarMap[str, str]
    approval_timeout: _duration_pb2.Duration
    project_dir: str
    def __init__(self, image: _Optional[str] = ..., user: _Optional[str] = ..., env: _Optional[_Mapping[str, str]] = ..., writable_root: bool = ..., vcpus: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., disk_bytes: _Optional[int] = ..., lifetime: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., idle_timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., pause_when_idle: bool = ..., pause_when_expired: bool = ..., policy: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., approval_timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., project_dir: _Optional[str] = ...) -> None: ...

class Session(_message.Message):
    __slots__ = ("id", "tenant", "spec", "state", "reason", "create_time", "expire_time", "end_time", "image_digest", "vmm", "parent_id", "generation", "work_dir", "stalled", "agent_features", "deadline", "snapshot_id", "service", "creator", "task", "host")
    ID_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_TIME_FIELD_NUMBER: _ClassVar[int]
    END_TIME_FIELD_NUMBER: _ClassVar[int]
    IMAGE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    VMM_FIELD_NUMBER: _ClassVar[int]
    PARENT_ID_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    WORK_DIR_FIELD_NUMBER: _ClassVar[int]
    STALLED_FIELD_NUMBER: _ClassVar[int]
    AGENT_FEATURES_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_ID_FIELD_NUMBER: _ClassVar[int]
    SERVICE_FIELD_NUMBER: _ClassVar[int]
    CREATOR_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    id: str
    tenant: str
    spec: SessionSpec
    state: SessionState
    reason: str
    create_time: _timestamp_pb2.Timestamp
    expire_time: _timestamp_pb2.Timestamp
    end_time: _timestamp_pb2.Timestamp
    image_digest: str
    vmm: str
    parent_id: str
    generation: int
    work_dir: str
    stalled: bool
    agent_features: _containers.RepeatedScalarFieldContainer[AgentFeature]
    deadline: _timestamp_pb2.Timestamp
    snapshot_id: str
    service: Service
    creator: str
    task: TaskSummary
    host: str
    def __init__(self, id: _Optional[str] = ..., tenant: _Optional[str] = ..., spec: _Optional[_Union[SessionSpec, _Mapping]] = ..., state: _Optional[_Union[SessionState, str]] = ..., reason: _Optional[str] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., expire_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., end_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., image_digest: _Optional[str] = ..., vmm: _Optional[str] = ..., parent_id: _Optional[str] = ..., generation: _Optional[int] = ..., work_dir: _Optional[str] = ..., stalled: bool = ..., agent_features: _Optional[_Iterable[_Union[AgentFeature, str]]] = ..., deadline: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., snapshot_id: _Optional[str] = ..., service: _Optional[_Union[Service, _Mapping]] = ..., creator: _Optional[str] = ..., task: _Optional[_Union[TaskSummary, _Mapping]] = ..., host: _Optional[str] = ...) -> None: ...

class TaskSummary(_message.Message):
    __slots__ = ("prompt", "model", "outcome", "usage", "running")
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    prompt: str
    model: str
    outcome: _agent_pb2.RunEndReason
    usage: _agent_pb2.TokenUsage
    running: bool
    def __init__(self, prompt: _Optional[str] = ..., model: _Optional[str] = ..., outcome: _Optional[_Union[_agent_pb2.RunEndReason, str]] = ..., usage: _Optional[_Union[_agent_pb2.TokenUsage, _Mapping]] = ..., running: bool = ...) -> None: ...

class SessionStats(_message.Message):
    __slots__ = ("time", "vm_time", "cpu_time", "sent_bytes", "received_bytes", "memory_bytes", "disk_bytes")
    TIME_FIELD_NUMBER: _ClassVar[int]
    VM_TIME_FIELD_NUMBER: _ClassVar[int]
    CPU_TIME_FIELD_NUMBER: _ClassVar[int]
    SENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    time: _timestamp_pb2.Timestamp
    vm_time: _duration_pb2.Duration
    cpu_time: _duration_pb2.Duration
    sent_bytes: int
    received_bytes: int
    memory_bytes: int
    disk_bytes: int
    def __init__(self, time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., vm_time: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., cpu_time: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., sent_bytes: _Optional[int] = ..., received_bytes: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., disk_bytes: _Optional[int] = ...) -> None: ...

class GetSessionStatsRequest(_message.Message):
    __slots__ = ("session_id",)
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    def __init__(self, session_id: _Optional[str] = ...) -> None: ...

class GetSessionStatsResponse(_message.Message):
    __slots__ = ("stats", "earlier")
    STATS_FIELD_NUMBER: _ClassVar[int]
    EARLIER_FIELD_NUMBER: _ClassVar[int]
    stats: SessionStats
    earlier: _containers.RepeatedCompositeFieldContainer[SessionStats]
    def __init__(self, stats: _Optional[_Union[SessionStats, _Mapping]] = ..., earlier: _Optional[_Iterable[_Union[SessionStats, _Mapping]]] = ...) -> None: ...

class Service(_message.Message):
    __slots__ = ("command", "ready_command", "user", "cwd", "process_id")
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    READY_COMMAND_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    command: _containers.RepeatedScalarFieldContainer[str]
    ready_command: _containers.RepeatedScalarFieldContainer[str]
    user: str
    cwd: str
    process_id: str
    def __init__(self, command: _Optional[_Iterable[str]] = ..., ready_command: _Optional[_Iterable[str]] = ..., user: _Optional[str] = ..., cwd: _Optional[str] = ..., process_id: _Optional[str] = ...) -> None: ...

class StartServiceRequest(_message.Message):
    __slots__ = ("session_id", "service", "ready_timeout")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    SERVICE_FIELD_NUMBER: _ClassVar[int]
    READY_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    service: Service
    ready_timeout: _duration_pb2.Duration
    def __init__(self, session_id: _Optional[str] = ..., service: _Optional[_Union[Service, _Mapping]] = ..., ready_timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class StartServiceResponse(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: Session
    def __init__(self, session: _Optional[_Union[Session, _Mapping]] = ...) -> None: ...

class CreateSessionRequest(_message.Message):
    __slots__ = ("spec", "idempotency_key", "no_wait", "from_snapshot")
    SPEC_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    NO_WAIT_FIELD_NUMBER: _ClassVar[int]
    FROM_SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    spec: SessionSpec
    idempotency_key: str
    no_wait: bool
    from_snapshot: str
    def __init__(self, spec: _Optional[_Union[SessionSpec, _Mapping]] = ..., idempotency_key: _Optional[str] = ..., no_wait: bool = ..., from_snapshot: _Optional[str] = ...) -> None: ...

class CreateSessionResponse(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: Session
    def __init__(self, session: _Optional[_Union[Session, _Mapping]] = ...) -> None: ...

class GetSessionRequest(_message.Message):
    __slots__ = ("session_id", "with_task")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    WITH_TASK_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    with_task: bool
    def __init__(self, session_id: _Optional[str] = ..., with_task: bool = ...) -> None: ...

class GetSessionResponse(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: Session
    def __init__(self, session: _Optional[_Union[Session, _Mapping]] = ...) -> None: ...

class ListSessionsRequest(_message.Message):
    __slots__ = ("labels", "states", "page_size", "page_token", "all_tenants", "since", "with_tasks", "newest_first", "search", "parent_ids")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    LABELS_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    ALL_TENANTS_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    WITH_TASKS_FIELD_NUMBER: _ClassVar[int]
    NEWEST_FIRST_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    PARENT_IDS_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.ScalarMap[str, str]
    states: _containers.RepeatedScalarFieldContainer[SessionState]
    page_size: int
    page_token: str
    all_tenants: bool
    since: _timestamp_pb2.Timestamp
    with_tasks: bool
    newest_first: bool
    search: str
    parent_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, labels: _Optional[_Mapping[str, str]] = ..., states: _Optional[_Iterable[_Union[SessionState, str]]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., all_tenants: bool = ..., since: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., with_tasks: bool = ..., newest_first: bool = ..., search: _Optional[str] = ..., parent_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class ListSessionsResponse(_message.Message):
    __slots__ = ("sessions", "next_page_token")
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    sessions: _containers.RepeatedCompositeFieldContainer[Session]
    next_page_token: str
    def __init__(self, sessions: _Optional[_Iterable[_Union[Session, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class WatchSessionsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class WatchSessionsResponse(_message.Message):
    __slots__ = ("session", "approval_requested", "approval_answered", "current")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_REQUESTED_FIELD_NUMBER: _ClassVar[int]
    APPROVAL_ANSWERED_FIELD_NUMBER: _ClassVar[int]
    CURRENT_FIELD_NUMBER: _ClassVar[int]
    session: Session
    approval_requested: _approval_pb2.Approval
    approval_answered: _approval_pb2.ApprovalAnswer
    current: bool
    def __init__(self, session: _Optional[_Union[Session, _Mapping]] = ..., approval_requested: _Optional[_Union[_approval_pb2.Approval, _Mapping]] = ..., approval_answered: _Optional[_Union[_approval_pb2.ApprovalAnswer, _Mapping]] = ..., current: bool = ...) -> None: ...

class ExtendSessionRequest(_message.Message):
    __slots__ = ("session_id", "lifetime")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    LIFETIME_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    lifetime: _duration_pb2.Duration
    def __init__(self, session_id: _Optional[str] = ..., lifetime: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class ExtendSessionResponse(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: Session
    def __init__(self, session: _Optional[_Union[Session, _Mapping]] = ...) -> None: ...

class KillSessionRequest(_message.Message):
    __slots__ = ("session_id",)
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    def __init__(self, session_id: _Optional[str] = ...) -> None: ...

class KillSessionResponse(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: Session
    def __init__(self, session: _Optional[_Union[Session, _Mapping]] = ...) -> None: ...

class UpdatePolicyRequest(_message.Message):
    __slots__ = ("session_id", "policy", "previous_policy")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_POLICY_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    policy: str
    previous_policy: str
    def __init__(self, session_id: _Optional[str] = ..., policy: _Optional[str] = ..., previous_policy: _Optional[str] = ...) -> None: ...

class UpdatePolicyResponse(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: Session
    def __init__(self, session: _Optional[_Union[Session, _Mapping]] = ...) -> None: ...

class SuggestRuleRequest(_message.Message):
    __slots__ = ("session_id", "code", "host", "port", "method", "path")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    code: str
    host: str
    port: int
    method: str
    path: str
    def __init__(self, session_id: _Optional[str] = ..., code: _Optional[str] = ..., host: _Optional[str] = ..., port: _Optional[int] = ..., method: _Optional[str] = ..., path: _Optional[str] = ...) -> None: ...

class SuggestRuleResponse(_message.Message):
    __slots__ = ("rule", "lifted", "policy", "previous_policy")
    RULE_FIELD_NUMBER: _ClassVar[int]
    LIFTED_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_POLICY_FIELD_NUMBER: _ClassVar[int]
    rule: str
    lifted: bool
    policy: str
    previous_policy: str
    def __init__(self, rule: _Optional[str] = ..., lifted: bool = ..., policy: _Optional[str] = ..., previous_policy: _Optional[str] = ...) -> None: ...

class PauseSessionRequest(_message.Message):
    __slots__ = ("session_id",)
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    def __init__(self, session_id: _Optional[str] = ...) -> None: ...

class PauseSessionResponse(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: Session
    def __init__(self, session: _Optional[_Union[Session, _Mapping]] = ...) -> None: ...

class ResumeSessionRequest(_message.Message):
    __slots__ = ("session_id", "cold", "lifetime")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    COLD_FIELD_NUMBER: _ClassVar[int]
    LIFETIME_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    cold: bool
    lifetime: _duration_pb2.Duration
    def __init__(self, session_id: _Optional[str] = ..., cold: bool = ..., lifetime: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class ResumeSessionResponse(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: Session
    def __init__(self, session: _Optional[_Union[Session, _Mapping]] = ...) -> None: ...

class ForkSessionRequest(_message.Message):
    __slots__ = ("session_id", "count", "request_id", "snapshot", "step", "labels", "hold")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    HOLD_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    count: int
    request_id: str
    snapshot: str
    step: int
    labels: _containers.ScalarMap[str, str]
    hold: bool
    def __init__(self, session_id: _Optional[str] = ..., count: _Optional[int] = ..., request_id: _Optional[str] = ..., snapshot: _Optional[str] = ..., step: _Optional[int] = ..., labels: _Optional[_Mapping[str, str]] = ..., hold: bool = ...) -> None: ...

class ForkSessionResponse(_message.Message):
    __slots__ = ("sessions",)
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    sessions: _containers.RepeatedCompositeFieldContainer[Session]
    def __init__(self, sessions: _Optional[_Iterable[_Union[Session, _Mapping]]] = ...) -> None: ...

class ForwardPortRequest(_message.Message):
    __slots__ = ("session_id", "port", "data")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    port: int
    data: bytes
    def __init__(self, session_id: _Optional[str] = ..., port: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class ForwardPortResponse(_message.Message):
    __slots__ = ("data", "eof")
    DATA_FIELD_NUMBER: _ClassVar[int]
    EOF_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    eof: bool
    def __init__(self, data: _Optional[bytes] = ..., eof: bool = ...) -> None: ...

class DiffSessionRequest(_message.Message):
    __slots__ = ("session_id", "detail")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    detail: DiffDetail
    def __init__(self, session_id: _Optional[str] = ..., detail: _Optional[_Union[DiffDetail, str]] = ...) -> None: ...

class DiffSessionResponse(_message.Message):
    __slots__ = ("patch", "files", "summary")
    PATCH_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    patch: bytes
    files: _containers.RepeatedCompositeFieldContainer[FileDiff]
    summary: DiffSummary
    def __init__(self, patch: _Optional[bytes] = ..., files: _Optional[_Iterable[_Union[FileDiff, _Mapping]]] = ..., summary: _Optional[_Union[DiffSummary, _Mapping]] = ...) -> None: ...

class FileDiff(_message.Message):
    __slots__ = ("path", "kind", "binary", "added_lines", "deleted_lines", "omitted", "lost")
    PATH_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    BINARY_FIELD_NUMBER: _ClassVar[int]
    ADDED_LINES_FIELD_NUMBER: _ClassVar[int]
    DELETED_LINES_FIELD_NUMBER: _ClassVar[int]
    OMITTED_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    path: str
    kind: FileDiffKind
    binary: bool
    added_lines: int
    deleted_lines: int
    omitted: str
    lost: bool
    def __init__(self, path: _Optional[str] = ..., kind: _Optional[_Union[FileDiffKind, str]] = ..., binary: bool = ..., added_lines: _Optional[int] = ..., deleted_lines: _Optional[int] = ..., omitted: _Optional[str] = ..., lost: bool = ...) -> None: ...

class DiffSummary(_message.Message):
    __slots__ = ("project_dir", "ignored_files", "refs_changed", "predates_baselines", "baseline_commit")
    PROJECT_DIR_FIELD_NUMBER: _ClassVar[int]
    IGNORED_FILES_FIELD_NUMBER: _ClassVar[int]
    REFS_CHANGED_FIELD_NUMBER: _ClassVar[int]
    PREDATES_BASELINES_FIELD_NUMBER: _ClassVar[int]
    BASELINE_COMMIT_FIELD_NUMBER: _ClassVar[int]
    project_dir: str
    ignored_files: int
    refs_changed: bool
    predates_baselines: bool
    baseline_commit: str
    def __init__(self, project_dir: _Optional[str] = ..., ignored_files: _Optional[int] = ..., refs_changed: bool = ..., predates_baselines: bool = ..., baseline_commit: _Optional[str] = ...) -> None: ...
