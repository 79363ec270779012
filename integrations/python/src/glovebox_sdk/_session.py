"""One session's calls."""

from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Self

import anyio
import grpc

from . import _process, _tools, v1
from ._connection import CALL_SECONDS, CHUNK, Connection
from ._errors import GloveboxError, cut_short, too_large
from ._process import SIGKILL, Command, Result
from ._values import duration, new_id

MAX_BYTES = 100 << 20
"""How much a guest may put in the caller's memory, unless the caller allows more."""

_MAY_WAIT = ("tool_started", "run_continued", "user_message")
_REFUSALS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED)


class AsyncSession:
    """A session, from a client. Leaving `async with` kills it. Times are in seconds."""

    def __init__(self, connection: Connection, session_id: str, left_out: Mapping[str, str] | None = None) -> None:
        self._connection = connection
        self._functions: dict[str, _tools.Function] = {}
        self.id = session_id
        self.left_out = left_out or {}
        """What `create_session` did not copy of the directory: each path, and why."""

    def __repr__(self) -> str:
        return f"<AsyncSession {self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.kill()

    async def info(self) -> v1.Session:
        request = v1.GetSessionRequest(session_id=self.id)
        return (await self._connection.call(request, v1.GetSessionResponse)).session

    async def stats(self) -> v1.SessionStats:
        """What the session has used, as the host measures it."""
        request = v1.GetSessionStatsRequest(session_id=self.id)
        return (await self._connection.call(request, v1.GetSessionStatsResponse)).stats

    async def extend(self, lifetime: float) -> v1.Session:
        """Sets the end of the session's life, counted from now."""
        request = v1.ExtendSessionRequest(session_id=self.id, lifetime=duration(lifetime))
        return (await self._connection.call(request, v1.ExtendSessionResponse)).session

    async def pause(self) -> v1.Session:
        """Stores the memory and frees the VM. A call on processes or files wakes it."""
        request = v1.PauseSessionRequest(session_id=self.id)
        return (await self._connection.call(request, v1.PauseSessionResponse)).session

    async def resume(self) -> v1.Session:
        request = v1.ResumeSessionRequest(session_id=self.id)
        return (await self._connection.call(request, v1.ResumeSessionResponse)).session

    async def kill(self) -> None:
        """Destroys the VM and the disk. It succeeds for a session that has ended."""
        await self._connection.call(v1.KillSessionRequest(session_id=self.id), v1.KillSessionResponse)

    async def run(
        self,
        command: Command,
        *,
        stdin: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        timeout: float | None = None,
        max_bytes: int = MAX_BYTES,
    ) -> Result:
        """Runs a command to its end. A string is a script for `sh -c`. A status other than zero is no error."""
        events = self.stream(command, stdin=stdin, env=env, cwd=cwd, user=user, timeout=timeout)
        return await _process.collect(events, max_bytes)

    def stream(
        self,
        command: Command,
        *,
        stdin: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        timeout: float | None = None,
        stop_signal: int = SIGKILL,
    ) -> AsyncGenerator[v1.AttachProcessResponse, None]:
        """Runs a command as it is read: its `process`, each `output`, and then its `exit`.

        If the generator is closed or cancelled first, the command and its descendants get `stop_signal`.
        """
        spec = _process.spec_of(command, env, cwd, user, timeout)
        data = stdin.encode() if isinstance(stdin, str) else stdin
        return _process.stream(self._connection, self.id, spec, data, stop_signal)

    async def start(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        timeout: float | None = None,
        process_id: str | None = None,
    ) -> v1.Process:
        """Starts a command in the background. The same `process_id` runs once."""
        spec = _process.spec_of(command, env, cwd, user, timeout)
        spec.detached = True
        request = v1.StartProcessRequest(session_id=self.id, process_id=process_id or new_id(), spec=spec)
        return (await self._connection.call(request, v1.StartProcessResponse)).process

    def attach(self, process_id: str, *, offset: int = 0) -> AsyncGenerator[v1.AttachProcessResponse, None]:
        """As `stream`, for a process that was started before. It has gaps where unread output was dropped."""
        request = v1.AttachProcessRequest(session_id=self.id, process_id=process_id, offset=offset)
        return _process.attach(self._connection, request)

    async def signal(self, process_id: str, signal: int = SIGKILL) -> None:
        """Sends a signal, by Linux's number, to a process and its descendants."""
        request = v1.SignalProcessRequest(session_id=self.id, process_id=process_id, signal=signal, tree=True)
        await self._connection.call(request, v1.SignalProcessResponse, retry=False)

    async def read_file(self, path: str, *, user: str | None = None, max_bytes: int = MAX_BYTES) -> bytes:
        request, data = v1.ReadFileRequest(session_id=self.id, path=path, user=user), bytearray()
        replies = self._connection.stream(
            request, v1.ReadFileResponse, retry=True, timeout=CALL_SECONDS, restart=data.clear
        )
        async with aclosing(replies):
            async for reply in replies:
                data += reply.data
                if max(len(data), reply.info.size) > max_bytes:
                    raise too_large(path, max_bytes)
        return bytes(data)

    async def write_file(
        self, path: str, data: str | bytes, *, user: str | None = None, mode: int | None = None, sync: bool = False
    ) -> v1.FileInfo:
        """Writes all or nothing, and makes missing parents. With `sync` the file outlasts a crash of the guest."""
        whole = data.encode() if isinstance(data, str) else data

        def requests() -> Iterator[v1.WriteFileRequest]:
            yield v1.WriteFileRequest(session_id=self.id, path=path, user=user, mode=mode, sync=sync)
            for at in range(0, len(whole), CHUNK):
                yield v1.WriteFileRequest(data=whole[at : at + CHUNK])

        return (await self._connection.call(requests, v1.WriteFileResponse)).info

    async def list_files(self, path: str = ".", *, user: str | None = None, depth: int = 1) -> list[v1.FileInfo]:
        request = v1.ListFilesRequest(session_id=self.id, path=path, user=user, depth=depth)
        return [file async for page in self._connection.pages(request, v1.ListFilesResponse) for file in page.files]

    async def make_directory(self, path: str, *, user: str | None = None) -> None:
        """Makes missing parents too, and succeeds if it is there."""
        request = v1.MakeDirectoryRequest(session_id=self.id, path=path, user=user)
        await self._connection.call(request, v1.MakeDirectoryResponse)

    async def remove_file(self, path: str, *, user: str | None = None, recursive: bool = False) -> None:
        request = v1.RemoveFileRequest(session_id=self.id, path=path, user=user, recursive=recursive)
        await self._connection.call(request, v1.RemoveFileResponse, retry=False)

    async def diff(self) -> v1.DiffSessionResponse:
        """The project directory's changes: a `patch` for `git apply`, its `files` and a `summary`."""
        request = v1.DiffSessionRequest(session_id=self.id)
        parts: list[v1.DiffSessionResponse] = []
        async for part in self._connection.stream(request, v1.DiffSessionResponse, retry=True, restart=parts.clear):
            parts.append(part)
        if not parts or not parts[-1].HasField("summary"):
            raise cut_short("the end of the patch")
        patch, files = b"".join(part.patch for part in parts), [file for part in parts for file in part.files]
        return v1.DiffSessionResponse(patch=patch, files=files, summary=parts[-1].summary)

    async def start_task(
        self,
        prompt: str,
        model: str | v1.Task,
        *,
        tools: Sequence[_tools.Function] = (),
        pictures: Sequence[bytes] = (),
        request_id: str | None = None,
    ) -> v1.StartTaskResponse:
        """Starts a run, for `follow`. `model` is such as "anthropic:NAME", or a task with a budget or a replay."""
        request = v1.StartTaskRequest(
            session_id=self.id,
            task=v1.Task(model=model) if isinstance(model, str) else model,
            prompt=prompt,
            pictures=[v1.Picture(data=data) for data in pictures],
            request_id=request_id or new_id(),
        )
        request.task.tools.extend(map(_tools.declare, tools))
        started = await self._connection.call(request, v1.StartTaskResponse)
        self.use_tools(tools)
        return started

    def use_tools(self, tools: Sequence[_tools.Function]) -> None:
        """Has `follow` answer the calls of these tools, as for a task that another program started."""
        self._functions = {function.__name__: function for function in tools}

    async def send_message(
        self,
        text: str,
        *,
        model: str | v1.ModelChange | None = None,
        pictures: Sequence[bytes] = (),
        request_id: str | None = None,
    ) -> v1.SendMessageResponse:
        """Adds a follow-up, which starts a run or joins the one under way. Between runs it can change the `model`."""
        request = v1.SendMessageRequest(
            session_id=self.id,
            text=text,
            model=v1.ModelChange(model=model) if isinstance(model, str) else model,
            pictures=[v1.Picture(data=data) for data in pictures],
            request_id=request_id or new_id(),
        )
        return await self._connection.call(request, v1.SendMessageResponse)

    async def _answer_waiting_call(self) -> None:
        # The event may be old, so the daemon says what waits.
        waiting = await self._connection.call(v1.GetWaitingCallRequest(session_id=self.id), v1.GetWaitingCallResponse)
        if waiting.call.tool not in self._functions:
            return
        answer = await _tools.call(self._functions[waiting.call.tool], waiting.call.input)
        for last in (False, True):
            answer.session_id, answer.call_id, answer.offset = self.id, waiting.call.id, waiting.offset
            try:
                await self._connection.call(answer, v1.AnswerCallResponse)
            except GloveboxError as error:
                if not last and error.code in _REFUSALS:
                    answer = v1.AnswerCallRequest(output=f"The tool ran, but its result was refused: {error}")
                    answer.is_error = True
                    continue
                if error.reason != "WRONG_STATE":
                    raise
            return

    async def interrupt(self) -> None:
        """Ends the current run and its tool call."""
        request = v1.InterruptTaskRequest(session_id=self.id)
        await self._connection.call(request, v1.InterruptTaskResponse, retry=False)

    async def follow(
        self,
        run: v1.StartTaskResponse | v1.SendMessageResponse | v1.RewindSessionResponse,
        *,
        on_live: Callable[[v1.LiveOutput], None] | None = None,
    ) -> AsyncGenerator[v1.Event, None]:
        """Yields events of every kind, up to the run's `agent.run_ended`. A rewind that began no run has none.

        Between two events it runs the task's `tools`. `on_live` gets text and output as they come, and must not block.
        """
        if not run.run_id:
            return
        async with aclosing(self.events(offset=run.offset, on_live=on_live)) as events:
            async for event in events:
                last = event.agent.HasField("run_ended") and event.agent.run_id == run.run_id
                yield event
                if last:
                    return
                if self._functions and event.agent.WhichOneof("step") in _MAY_WAIT:
                    await self._answer_waiting_call()
        message = f"session {self.id} ended before its run did"
        raise GloveboxError(grpc.StatusCode.FAILED_PRECONDITION, message, "SESSION_ENDED")

    async def events(
        self,
        *,
        offset: int = 0,
        kinds: Sequence[str] = (),
        follow: bool = True,
        on_live: Callable[[v1.LiveOutput], None] | None = None,
    ) -> AsyncGenerator[v1.Event, None]:
        """Yields each of the journal's events once, until the session ends, or without `follow` those it has now."""
        if follow:
            request = v1.FollowEventsRequest(session_id=self.id, offset=offset, kinds=kinds, live=bool(on_live))
            replies = self._connection.stream(request, v1.FollowEventsResponse, retry=True, resumes=True)
            async with aclosing(replies):
                async for reply in replies:
                    if on_live and reply.HasField("live"):
                        on_live(reply.live)
                        continue
                    request.offset = reply.event.offset + 1
                    yield reply.event
            return
        listing = v1.ListEventsRequest(session_id=self.id, offset=offset, kinds=kinds, page_size=1000)
        while (page := await self._connection.call(listing, v1.ListEventsResponse)).next_offset > listing.offset:
            listing.offset = page.next_offset
            for event in page.events:
                yield event

    async def answer(self, approval_id: str, *, allow: bool, for_session: bool = False) -> bool:
        """Answers an `approval_requested` event. It returns False if the question no longer waits."""
        scope = v1.APPROVAL_SCOPE_SESSION if for_session else v1.APPROVAL_SCOPE_CALL
        request = v1.AnswerApprovalRequest(approval_id=approval_id, allow=allow, scope=scope)
        try:
            await self._connection.call(request, v1.AnswerApprovalResponse)
        except GloveboxError as error:
            if error.reason != "NOT_FOUND":
                raise
            return False
        return True

    async def snapshot(self, name: str | None = None) -> v1.Snapshot:
        """Saves the memory, the disk and the conversation. A snapshot with a name outlives the session."""
        request = v1.CreateSnapshotRequest(session_id=self.id, name=name)
        # A repeat would find its own name taken. Without one, it at worst leaves a spare that ends with the session.
        return (await self._connection.call(request, v1.CreateSnapshotResponse, retry=not name)).snapshot

    async def list_snapshots(self) -> list[v1.Snapshot]:
        pages = self._connection.pages(v1.ListSnapshotsRequest(session_id=self.id), v1.ListSnapshotsResponse)
        return [snapshot async for page in pages for snapshot in page.snapshots]

    async def rewind(
        self, to: str | int, *, message: str | None = None, hold: bool = False, request_id: str | None = None
    ) -> v1.RewindSessionResponse:
        """Goes to a snapshot, by its id or name, or to a step of the task. What the session has now is lost."""
        request = v1.RewindSessionRequest(
            session_id=self.id,
            snapshot=to if isinstance(to, str) else None,
            step=None if isinstance(to, str) else to,
            message=message,
            hold=hold,
            request_id=request_id or new_id(),
        )
        return await self._connection.call(request, v1.RewindSessionResponse)

    async def fork(
        self,
        count: int = 1,
        *,
        at: str | int | None = None,
        labels: Mapping[str, str] | None = None,
        hold: bool = False,
        request_id: str | None = None,
    ) -> list["AsyncSession"]:
        """Starts copies of the session as it is now, or as it was `at` a snapshot or a step."""
        if count < 1:
            raise ValueError(f"cannot make {count} copies of session {self.id}: the least is one")
        request = v1.ForkSessionRequest(
            session_id=self.id,
            count=count,
            snapshot=at if isinstance(at, str) else None,
            step=None if isinstance(at, str) else at,
            labels=labels,
            hold=hold,
            request_id=request_id or new_id(),
        )
        reply = await self._connection.call(request, v1.ForkSessionResponse)
        copies = [AsyncSession(self._connection, copy.id) for copy in reply.sessions]
        for copy in copies:
            copy._functions = self._functions
        return copies

    async def create_link(
        self, port: int, *, public: bool = False, lifetime: float | None = None, host_header: str | None = None
    ) -> v1.CreateLinkResponse:
        """Gives an HTTP server on the guest's loopback a `url`. The daemon needs `serve --ingress-listen`."""
        request = v1.CreateLinkRequest(
            session_id=self.id, port=port, public=public, lifetime=duration(lifetime), host_header=host_header
        )
        return await self._connection.call(request, v1.CreateLinkResponse, retry=False)

    async def list_links(self) -> list[v1.Link]:
        return list((await self._connection.call(v1.ListLinksRequest(session_id=self.id), v1.ListLinksResponse)).links)

    async def delete_link(self, link_id: str) -> None:
        request = v1.DeleteLinkRequest(session_id=self.id, link_id=link_id)
        await self._connection.call(request, v1.DeleteLinkResponse, retry=False)
