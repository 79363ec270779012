"""Evaluations written for Docker, for test/e2e/inspect_compose_test.go. The image `shell` is BusyBox."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import sandbox
from tasks import calling, own_answer


@solver
def leave_a_mark():
    """Writes to the other service, in which no other sample's mark may be."""

    async def solve(state, generate):
        await sandbox("web").exec(["sh", "-c", 'printf %s "$WORD" >> /srv/word'])
        return state

    return solve


@task
def two_services():
    words = ["one", "$two", "it's"]
    command = (
        "echo $(cat /built) $(wget -qO- http://web:8000/static/page) $(wget -qO- http://web:8000/word) | tee answer"
    )
    return Task(
        dataset=[Sample(input="Fetch.", target=f"built served {word}", metadata={"word": word}) for word in words],
        solver=[leave_a_mark(), use_tools(bash()), generate()],
        model=calling(("bash", {"command": command})),
        scorer=own_answer(),
        sandbox=("docker", "agent/compose.yaml"),
    )


@task
def dockerfile():
    return Task(
        dataset=[Sample(input="Look.", target="built /app 0")],
        solver=[use_tools(bash()), generate()],
        model=calling(("bash", {"command": "echo $(cat /built) $PWD $(id -u) | tee answer"})),
        scorer=own_answer(),
        sandbox=("docker", "agent/Dockerfile"),
    )
