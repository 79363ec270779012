"""Gives an agent a function of this program's as a tool, and takes its answer as JSON.

python tools.py anthropic:NAME
python tools.py replay:demo REPLAY_FILE
"""

import json
import sys
from pathlib import Path

from glovebox_sdk import Client, v1

TICKETS = {7: "The login page is slow."}


def find_ticket(number: int) -> str:
    """Returns the text of a ticket."""
    return TICKETS[number]


def show(piece: v1.LiveOutput) -> None:
    print(f"as it comes: {piece.data!r}", file=sys.stderr)


model, *replay = sys.argv[1:]
schema = {"type": "object", "properties": {"page": {"type": "string"}}, "required": ["page"]}
task = v1.Task(model=model, replay=Path(replay[0]).read_text() if replay else None, answer_schema=json.dumps(schema))

with Client() as client, client.create_session() as session:
    run = session.start_task("Which page is ticket 7 about?", task, tools=[find_ticket])
    for event in session.follow(run, on_live=show):
        if event.agent.HasField("tool_result"):
            print(f"a tool gave {event.agent.tool_result.output!r}", file=sys.stderr)
        elif event.agent.HasField("run_ended"):
            print(event.agent.run_ended.answer or event.agent.run_ended.detail)
