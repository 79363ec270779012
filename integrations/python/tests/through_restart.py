"""Gets a command, an agent, an upload and a question under way, and has its caller restart the daemon."""

import asyncio
import sys

from glovebox_sdk import AsyncClient, v1

POLICY = "{version: 1, tools: {ask: [{tool: bash, match: 'echo asked*'}]}}"
WAIT = "until [ -e restarted ]; do sleep 0.2; done"
IN_FLEET = sys.argv[1] == "true"
REPLAY = f"{{version: 1, turns: [{{bash: 'echo tool >>tools; {WAIT}'}}, {{bash: echo asked >>tools}}, {{say: done}}]}}"
INPUT = bytes(range(256)) * 6000
"""More than the guest buffers, so the restart also cuts a write to standard input."""


async def command(session, began):
    output = b""
    async for event in session.stream(f"echo x >>runs; echo before; {WAIT}; cat", stdin=INPUT):
        output += event.output.data
        if output:
            began.set()
    assert event.HasField("exit") and event.exit.code == 0, event
    assert output == b"before\n" + INPUT, len(output)


async def upload(client, session, began):
    tries = 0

    async def requests():
        nonlocal tries
        tries += 1
        yield v1.WriteFileRequest(session_id=session.id, path="uploaded", data=b"first ")
        if tries == 1:
            began.set()
            await asyncio.Event().wait()
        yield v1.WriteFileRequest(data=b"last\n")

    await client.call(requests, v1.WriteFileResponse, retry=True)


async def restart(*under_way):
    for began in under_way:
        await began.wait()
    print(f"restart with {len(under_way)} under way", flush=True)
    assert await asyncio.to_thread(sys.stdin.readline)


async def agent(session, began):
    run, events, answers = await session.start_task("go", v1.Task(model="replay:test", replay=REPLAY)), [], []
    async for event in session.follow(run):
        events.append(event)
        if event.agent.HasField("tool_started"):
            began.set()
        elif event.HasField("approval_requested"):
            if not answers:
                await restart()
            answers.append(await session.answer(event.approval_requested.id, allow=True))
    # A question ends with the engine that asked it, and so outlasts a replica.
    assert answers == ([True] if IN_FLEET else [False, True]), answers
    assert [event.offset for event in events] == list(range(run.offset, run.offset + len(events))), events
    assert events[-1].agent.run_ended.answer == "done", events


async def main():
    async with AsyncClient() as client, await client.create_session(policy=POLICY) as session:
        began = [asyncio.Event() for _ in range(3)]
        async with asyncio.TaskGroup() as group:
            group.create_task(command(session, began[0]))
            group.create_task(agent(session, began[1]))
            group.create_task(upload(client, session, began[2]))
            await restart(*began)
            await session.write_file("restarted", "")
        assert (await session.run("cat runs tools uploaded")).stdout == "x\ntool\nasked\nfirst last\n"
    print("each ran once")


asyncio.run(main())
