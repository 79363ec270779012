"""Lets an agent work on a copy of a directory, prints its patch, and undoes its work.

python quickstart.py DIRECTORY PROMPT anthropic:NAME
python quickstart.py DIRECTORY PROMPT replay:demo REPLAY_FILE
"""

import sys
from pathlib import Path

from glovebox_sdk import Client, v1

POLICY = "{version: 1, tools: {ask: [{tool: bash, match: 'rm *'}]}}"

directory, prompt, model, *replay = sys.argv[1:]
task = v1.Task(model=model, replay=Path(replay[0]).read_text() if replay else None)

with Client() as client, client.create_session(directory, policy=POLICY) as session:
    print(session.run("ls").stdout, file=sys.stderr)
    before = session.snapshot()
    for event in session.follow(session.start_task(prompt, task)):
        if event.HasField("approval_requested"):
            print(f"Allow {event.approval_requested.subject!r}? [y/n]", file=sys.stderr)
            session.answer(event.approval_requested.id, allow=input() == "y")
        elif event.agent.model_turn.text:
            print(repr(event.agent.model_turn.text), file=sys.stderr)
    sys.stdout.buffer.write(session.diff().patch)
    session.rewind(before.id)
    print(f"After the rewind, {len(session.diff().files)} files differ.", file=sys.stderr)
