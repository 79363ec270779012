from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WireFormat(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    WIRE_FORMAT_UNSPECIFIED: _ClassVar[WireFormat]
    WIRE_FORMAT_MESSAGES: _ClassVar[WireFormat]
    WIRE_FORMAT_CHAT_COMPLETIONS: _ClassVar[WireFormat]
    WIRE_FORMAT_RESPONSES: _ClassVar[WireFormat]

class RunEndReason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RUN_END_REASON_UNSPECIFIED: _ClassVar[RunEndReason]
    RUN_END_REASON_FINISHED: _ClassVar[RunEndReason]
    RUN_END_REASON_INTERRUPTED: _ClassVar[RunEndReason]
    RUN_END_REASON_TURN_BUDGET: _ClassVar[RunEndReason]
    RUN_END_REASON_TOKEN_BUDGET: _ClassVar[RunEndReason]
    RUN_END_REASON_TIME_BUDGET: _ClassVar[RunEndReason]
    RUN_END_REASON_REFUSED: _ClassVar[RunEndReason]
    RUN_END_REASON_FAILED: _ClassVar[RunEndReason]
    RUN_END_REASON_COST_BUDGET: _ClassVar[RunEndReason]
WIRE_FORMAT_UNSPECIFIED: WireFormat
WIRE_FORMAT_MESSAGES: WireFormat
WIRE_FORMAT_CHAT_COMPLETIONS: WireFormat
WIRE_FORMAT_RESPONSES: WireFormat
RUN_END_REASON_UNSPECIFIED: RunEndReason
RUN_END_REASON_FINISHED: RunEndReason
RUN_END_REASON_INTERRUPTED: RunEndReason
RUN_END_REASON_TURN_BUDGET: RunEndReason
RUN_END_REASON_TOKEN_BUDGET: RunEndReason
RUN_END_REASON_TIME_BUDGET: RunEndReason
RUN_END_REASON_REFUSED: RunEndReason
RUN_END_REASON_FAILED: RunEndReason
RUN_END_REASON_COST_BUDGET: RunEndReason

class Budget(_message.Message):
    __slots__ = ("turns", "tokens", "time", "command_time", "cost_usd")
    TURNS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    COMMAND_TIME_FIELD_NUMBER: _ClassVar[int]
    COST_USD_FIELD_NUMBER: _ClassVar[int]
    turns: int
    tokens: int
    time: _duration_pb2.Duration
    command_time: _duration_pb2.Duration
    cost_usd: float
    def __init__(self, turns: _Optional[int] = ..., tokens: _Optional[int] = ..., time: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., command_time: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., cost_usd: _Optional[float] = ...) -> None: ...

class Tool(_message.Message):
    __slots__ = ("name", "description", "input_schema", "timeout", "mcp_server", "mcp_name")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    INPUT_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    MCP_SERVER_FIELD_NUMBER: _ClassVar[int]
    MCP_NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    input_schema: str
    timeout: _duration_pb2.Duration
    mcp_server: str
    mcp_name: str
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., input_schema: _Optional[str] = ..., timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ..., mcp_server: _Optional[str] = ..., mcp_name: _Optional[str] = ...) -> None: ...

class McpServer(_message.Message):
    __slots__ = ("name", "url", "secret", "header", "command", "env", "tools", "timeout")
    NAME_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    COMMAND_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    name: str
    url: str
    secret: str
    header: str
    command: _containers.RepeatedScalarFieldContainer[str]
    env: _containers.RepeatedScalarFieldContainer[str]
    tools: _containers.RepeatedScalarFieldContainer[str]
    timeout: _duration_pb2.Duration
    def __init__(self, name: _Optional[str] = ..., url: _Optional[str] = ..., secret: _Optional[str] = ..., header: _Optional[str] = ..., command: _Optional[_Iterable[str]] = ..., env: _Optional[_Iterable[str]] = ..., tools: _Optional[_Iterable[str]] = ..., timeout: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class Picture(_message.Message):
    __slots__ = ("data", "media_type")
    DATA_FIELD_NUMBER: _ClassVar[int]
    MEDIA_TYPE_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    media_type: str
    def __init__(self, data: _Optional[bytes] = ..., media_type: _Optional[str] = ...) -> None: ...

class Task(_message.Message):
    __slots__ = ("model", "replay", "instructions", "setup", "budget", "key_secret", "effort", "max_output_tokens", "context_window", "snapshot_steps", "tools", "mcp_servers", "answer_schema")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    REPLAY_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    SETUP_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    KEY_SECRET_FIELD_NUMBER: _ClassVar[int]
    EFFORT_FIELD_NUMBER: _ClassVar[int]
    MAX_OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_WINDOW_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_STEPS_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    MCP_SERVERS_FIELD_NUMBER: _ClassVar[int]
    ANSWER_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    model: str
    replay: str
    instructions: str
    setup: _containers.RepeatedScalarFieldContainer[str]
    budget: Budget
    key_secret: str
    effort: str
    max_output_tokens: int
    context_window: int
    snapshot_steps: bool
    tools: _containers.RepeatedCompositeFieldContainer[Tool]
    mcp_servers: _containers.RepeatedCompositeFieldContainer[McpServer]
    answer_schema: str
    def __init__(self, model: _Optional[str] = ..., replay: _Optional[str] = ..., instructions: _Optional[str] = ..., setup: _Optional[_Iterable[str]] = ..., budget: _Optional[_Union[Budget, _Mapping]] = ..., key_secret: _Optional[str] = ..., effort: _Optional[str] = ..., max_output_tokens: _Optional[int] = ..., context_window: _Optional[int] = ..., snapshot_steps: bool = ..., tools: _Optional[_Iterable[_Union[Tool, _Mapping]]] = ..., mcp_servers: _Optional[_Iterable[_Union[McpServer, _Mapping]]] = ..., answer_schema: _Optional[str] = ...) -> None: ...

class ModelChange(_message.Message):
    __slots__ = ("model", "replay", "key_secret", "effort", "max_output_tokens", "context_window", "wire_format")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    REPLAY_FIELD_NUMBER: _ClassVar[int]
    KEY_SECRET_FIELD_NUMBER: _ClassVar[int]
    EFFORT_FIELD_NUMBER: _ClassVar[int]
    MAX_OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_WINDOW_FIELD_NUMBER: _ClassVar[int]
    WIRE_FORMAT_FIELD_NUMBER: _ClassVar[int]
    model: str
    replay: str
    key_secret: str
    effort: str
    max_output_tokens: int
    context_window: int
    wire_format: WireFormat
    def __init__(self, model: _Optional[str] = ..., replay: _Optional[str] = ..., key_secret: _Optional[str] = ..., effort: _Optional[str] = ..., max_output_tokens: _Optional[int] = ..., context_window: _Optional[int] = ..., wire_format: _Optional[_Union[WireFormat, str]] = ...) -> None: ...

class TokenUsage(_message.Message):
    __slots__ = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "cost_usd")
    INPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_READ_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_WRITE_TOKENS_FIELD_NUMBER: _ClassVar[int]
    COST_USD_FIELD_NUMBER: _ClassVar[int]
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: float
    def __init__(self, input_tokens: _Optional[int] = ..., output_tokens: _Optional[int] = ..., cache_read_tokens: _Optional[int] = ..., cache_write_tokens: _Optional[int] = ..., cost_usd: _Optional[float] = ...) -> None: ...

class ToolCall(_message.Message):
    __slots__ = ("id", "tool", "input", "expire_time")
    ID_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    EXPIRE_TIME_FIELD_NUMBER: _ClassVar[int]
    id: str
    tool: str
    input: str
    expire_time: _timestamp_pb2.Timestamp
    def __init__(self, id: _Optional[str] = ..., tool: _Optional[str] = ..., input: _Optional[str] = ..., expire_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class ToolResult(_message.Message):
    __slots__ = ("call_id", "output", "is_error", "denial", "pictures")
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    IS_ERROR_FIELD_NUMBER: _ClassVar[int]
    DENIAL_FIELD_NUMBER: _ClassVar[int]
    PICTURES_FIELD_NUMBER: _ClassVar[int]
    call_id: str
    output: str
    is_error: bool
    denial: str
    pictures: _containers.RepeatedCompositeFieldContainer[Picture]
    def __init__(self, call_id: _Optional[str] = ..., output: _Optional[str] = ..., is_error: bool = ..., denial: _Optional[str] = ..., pictures: _Optional[_Iterable[_Union[Picture, _Mapping]]] = ...) -> None: ...

class TaskStarted(_message.Message):
    __slots__ = ("task", "system_prompt", "hold_tools", "wire_format")
    TASK_FIELD_NUMBER: _ClassVar[int]
    SYSTEM_PROMPT_FIELD_NUMBER: _ClassVar[int]
    HOLD_TOOLS_FIELD_NUMBER: _ClassVar[int]
    WIRE_FORMAT_FIELD_NUMBER: _ClassVar[int]
    task: Task
    system_prompt: str
    hold_tools: bool
    wire_format: WireFormat
    def __init__(self, task: _Optional[_Union[Task, _Mapping]] = ..., system_prompt: _Optional[str] = ..., hold_tools: bool = ..., wire_format: _Optional[_Union[WireFormat, str]] = ...) -> None: ...

class UserMessage(_message.Message):
    __slots__ = ("text", "session_id", "from_operator", "pictures")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    FROM_OPERATOR_FIELD_NUMBER: _ClassVar[int]
    PICTURES_FIELD_NUMBER: _ClassVar[int]
    text: str
    session_id: str
    from_operator: bool
    pictures: _containers.RepeatedCompositeFieldContainer[Picture]
    def __init__(self, text: _Optional[str] = ..., session_id: _Optional[str] = ..., from_operator: bool = ..., pictures: _Optional[_Iterable[_Union[Picture, _Mapping]]] = ...) -> None: ...

class McpTools(_message.Message):
    __slots__ = ("tools",)
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    tools: _containers.RepeatedCompositeFieldContainer[Tool]
    def __init__(self, tools: _Optional[_Iterable[_Union[Tool, _Mapping]]] = ...) -> None: ...

class Summary(_message.Message):
    __slots__ = ("text", "usage")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    text: str
    usage: TokenUsage
    def __init__(self, text: _Optional[str] = ..., usage: _Optional[_Union[TokenUsage, _Mapping]] = ...) -> None: ...

class ModelTurn(_message.Message):
    __slots__ = ("text", "thinking", "tool_calls", "stop_reason", "usage", "provider_content", "messages_seen", "refusal")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    THINKING_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALLS_FIELD_NUMBER: _ClassVar[int]
    STOP_REASON_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_CONTENT_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_SEEN_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    text: str
    thinking: str
    tool_calls: _containers.RepeatedCompositeFieldContainer[ToolCall]
    stop_reason: str
    usage: TokenUsage
    provider_content: bytes
    messages_seen: int
    refusal: str
    def __init__(self, text: _Optional[str] = ..., thinking: _Optional[str] = ..., tool_calls: _Optional[_Iterable[_Union[ToolCall, _Mapping]]] = ..., stop_reason: _Optional[str] = ..., usage: _Optional[_Union[TokenUsage, _Mapping]] = ..., provider_content: _Optional[bytes] = ..., messages_seen: _Optional[int] = ..., refusal: _Optional[str] = ...) -> None: ...

class Checkpoint(_message.Message):
    __slots__ = ("generation", "process_id", "old_digest", "new_digest")
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    PROCESS_ID_FIELD_NUMBER: _ClassVar[int]
    OLD_DIGEST_FIELD_NUMBER: _ClassVar[int]
    NEW_DIGEST_FIELD_NUMBER: _ClassVar[int]
    generation: int
    process_id: str
    old_digest: bytes
    new_digest: bytes
    def __init__(self, generation: _Optional[int] = ..., process_id: _Optional[str] = ..., old_digest: _Optional[bytes] = ..., new_digest: _Optional[bytes] = ...) -> None: ...

class RunEnded(_message.Message):
    __slots__ = ("reason", "detail", "answer", "usage", "turns", "error_reason")
    REASON_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    TURNS_FIELD_NUMBER: _ClassVar[int]
    ERROR_REASON_FIELD_NUMBER: _ClassVar[int]
    reason: RunEndReason
    detail: str
    answer: str
    usage: TokenUsage
    turns: int
    error_reason: str
    def __init__(self, reason: _Optional[_Union[RunEndReason, str]] = ..., detail: _Optional[str] = ..., answer: _Optional[str] = ..., usage: _Optional[_Union[TokenUsage, _Mapping]] = ..., turns: _Optional[int] = ..., error_reason: _Optional[str] = ...) -> None: ...

class RunContinued(_message.Message):
    __slots__ = ("session_id", "from_operator", "turns", "usage", "start_time")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    FROM_OPERATOR_FIELD_NUMBER: _ClassVar[int]
    TURNS_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    from_operator: bool
    turns: int
    usage: TokenUsage
    start_time: _timestamp_pb2.Timestamp
    def __init__(self, session_id: _Optional[str] = ..., from_operator: bool = ..., turns: _Optional[int] = ..., usage: _Optional[_Union[TokenUsage, _Mapping]] = ..., start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class AgentEvent(_message.Message):
    __slots__ = ("task_started", "user_message", "model_turn", "tool_started", "tool_result", "run_ended", "notice", "tools_released", "context_summary", "restored", "run_continued", "mcp_tools", "project_text", "model_changed", "pictures_refused", "undone", "external", "checkpoint", "run_id", "request_id", "request_digest", "summary")
    TASK_STARTED_FIELD_NUMBER: _ClassVar[int]
    USER_MESSAGE_FIELD_NUMBER: _ClassVar[int]
    MODEL_TURN_FIELD_NUMBER: _ClassVar[int]
    TOOL_STARTED_FIELD_NUMBER: _ClassVar[int]
    TOOL_RESULT_FIELD_NUMBER: _ClassVar[int]
    RUN_ENDED_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    TOOLS_RELEASED_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_SUMMARY_FIELD_NUMBER: _ClassVar[int]
    RESTORED_FIELD_NUMBER: _ClassVar[int]
    RUN_CONTINUED_FIELD_NUMBER: _ClassVar[int]
    MCP_TOOLS_FIELD_NUMBER: _ClassVar[int]
    PROJECT_TEXT_FIELD_NUMBER: _ClassVar[int]
    MODEL_CHANGED_FIELD_NUMBER: _ClassVar[int]
    PICTURES_REFUSED_FIELD_NUMBER: _ClassVar[int]
    UNDONE_FIELD_NUMBER: _ClassVar[int]
    EXTERNAL_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_DIGEST_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    task_started: TaskStarted
    user_message: UserMessage
    model_turn: ModelTurn
    tool_started: ToolCall
    tool_result: ToolResult
    run_ended: RunEnded
    notice: str
    tools_released: bool
    context_summary: str
    restored: bool
    run_continued: RunContinued
    mcp_tools: McpTools
    project_text: str
    model_changed: ModelChange
    pictures_refused: bool
    undone: str
    external: bool
    checkpoint: Checkpoint
    run_id: str
    request_id: str
    request_digest: bytes
    summary: Summary
    def __init__(self, task_started: _Optional[_Union[TaskStarted, _Mapping]] = ..., user_message: _Optional[_Union[UserMessage, _Mapping]] = ..., model_turn: _Optional[_Union[ModelTurn, _Mapping]] = ..., tool_started: _Optional[_Union[ToolCall, _Mapping]] = ..., tool_result: _Optional[_Union[ToolResult, _Mapping]] = ..., run_ended: _Optional[_Union[RunEnded, _Mapping]] = ..., notice: _Optional[str] = ..., tools_released: bool = ..., context_summary: _Optional[str] = ..., restored: bool = ..., run_continued: _Optional[_Union[RunContinued, _Mapping]] = ..., mcp_tools: _Optional[_Union[McpTools, _Mapping]] = ..., project_text: _Optional[str] = ..., model_changed: _Optional[_Union[ModelChange, _Mapping]] = ..., pictures_refused: bool = ..., undone: _Optional[str] = ..., external: bool = ..., checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., run_id: _Optional[str] = ..., request_id: _Optional[str] = ..., request_digest: _Optional[bytes] = ..., summary: _Optional[_Union[Summary, _Mapping]] = ...) -> None: ...

class StartTaskRequest(_message.Message):
    __slots__ = ("session_id", "task", "prompt", "hold_tools", "request_id", "pictures")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    HOLD_TOOLS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    PICTURES_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    task: Task
    prompt: str
    hold_tools: bool
    request_id: str
    pictures: _containers.RepeatedCompositeFieldContainer[Picture]
    def __init__(self, session_id: _Optional[str] = ..., task: _Optional[_Union[Task, _Mapping]] = ..., prompt: _Optional[str] = ..., hold_tools: bool = ..., request_id: _Optional[str] = ..., pictures: _Optional[_Iterable[_Union[Picture, _Mapping]]] = ...) -> None: ...

class StartTaskResponse(_message.Message):
    __slots__ = ("offset", "run_id")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    offset: int
    run_id: str
    def __init__(self, offset: _Optional[int] = ..., run_id: _Optional[str] = ...) -> None: ...

class SendMessageRequest(_message.Message):
    __slots__ = ("session_id", "text", "request_id", "pictures", "model")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    PICTURES_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    text: str
    request_id: str
    pictures: _containers.RepeatedCompositeFieldContainer[Picture]
    model: ModelChange
    def __init__(self, session_id: _Optional[str] = ..., text: _Optional[str] = ..., request_id: _Optional[str] = ..., pictures: _Optional[_Iterable[_Union[Picture, _Mapping]]] = ..., model: _Optional[_Union[ModelChange, _Mapping]] = ...) -> None: ...

class SendMessageResponse(_message.Message):
    __slots__ = ("offset", "run_id")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    offset: int
    run_id: str
    def __init__(self, offset: _Optional[int] = ..., run_id: _Optional[str] = ...) -> None: ...

class InterruptTaskRequest(_message.Message):
    __slots__ = ("session_id",)
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    def __init__(self, session_id: _Optional[str] = ...) -> None: ...

class InterruptTaskResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetWaitingCallRequest(_message.Message):
    __slots__ = ("session_id",)
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    def __init__(self, session_id: _Optional[str] = ...) -> None: ...

class GetWaitingCallResponse(_message.Message):
    __slots__ = ("call", "offset")
    CALL_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    call: ToolCall
    offset: int
    def __init__(self, call: _Optional[_Union[ToolCall, _Mapping]] = ..., offset: _Optional[int] = ...) -> None: ...

class AnswerCallRequest(_message.Message):
    __slots__ = ("session_id", "call_id", "output", "is_error", "pictures", "offset")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    IS_ERROR_FIELD_NUMBER: _ClassVar[int]
    PICTURES_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    call_id: str
    output: str
    is_error: bool
    pictures: _containers.RepeatedCompositeFieldContainer[Picture]
    offset: int
    def __init__(self, session_id: _Optional[str] = ..., call_id: _Optional[str] = ..., output: _Optional[str] = ..., is_error: bool = ..., pictures: _Optional[_Iterable[_Union[Picture, _Mapping]]] = ..., offset: _Optional[int] = ...) -> None: ...

class AnswerCallResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CallToolRequest(_message.Message):
    __slots__ = ("session_id", "call", "command_time")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    COMMAND_TIME_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    call: ToolCall
    command_time: _duration_pb2.Duration
    def __init__(self, session_id: _Optional[str] = ..., call: _Optional[_Union[ToolCall, _Mapping]] = ..., command_time: _Optional[_Union[_duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class CallToolResponse(_message.Message):
    __slots__ = ("result",)
    RESULT_FIELD_NUMBER: _ClassVar[int]
    result: ToolResult
    def __init__(self, result: _Optional[_Union[ToolResult, _Mapping]] = ...) -> None: ...

class ReleaseToolsRequest(_message.Message):
    __slots__ = ("session_id",)
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    def __init__(self, session_id: _Optional[str] = ...) -> None: ...

class ReleaseToolsResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
