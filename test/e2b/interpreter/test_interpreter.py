"""The code interpreter's SDK. test/e2e/e2b_test.go runs this in each address mode."""

import base64
from collections.abc import Iterator

import pytest
from e2b_code_interpreter import Sandbox, SandboxException, TimeoutException

# The first sandbox waits for Jupyter to start, which may be emulated.
SLOW = 900


@pytest.fixture(scope="module")
def box() -> Iterator[Sandbox]:
    with Sandbox.create(timeout=1800, envs={"OWN": "sandbox"}, request_timeout=SLOW) as sandbox:
        yield sandbox


def test_each_sandbox_is_its_own(box: Sandbox) -> None:
    code = "import numpy, os, random; (os.getenv('OWN'), random.random(), numpy.random.rand())"
    with Sandbox.create(request_timeout=SLOW) as other:
        ours, theirs = (eval(sandbox.run_code(code).text) for sandbox in (box, other))
    assert (ours[0], theirs[0]) == ("sandbox", None)
    assert ours[1] != theirs[1] and ours[2] != theirs[2]
    assert box.run_code("os.environ['OWN']", envs={"OWN": "call"}).text == "call"
    assert box.run_code("os.environ['OWN']").text == "sandbox"


def test_state_output_and_errors(box: Sandbox) -> None:
    box.run_code("x = 41")
    # The code waits for the file that its first output leads to.
    code = "import os, sys, time\nprint('out', flush=True)\nwhile not os.path.exists('seen'): time.sleep(0.1)\n"
    run = box.run_code(code + "print('err', file=sys.stderr)\nx + 1", on_stdout=lambda _: box.files.write("seen", ""))
    assert ("".join(run.logs.stdout), "".join(run.logs.stderr), run.text) == ("out\n", "err\n", "42")
    failed = box.run_code("1 / 0")
    assert (failed.error.name, failed.execution_count) == ("ZeroDivisionError", run.execution_count + 1)
    assert "1 / 0" in failed.error.traceback and "\x1b" not in failed.error.traceback
    with pytest.raises(SandboxException, match="'r' is not supported"):
        box.run_code("1", language="r")


def test_charts_and_tables(box: Sandbox) -> None:
    (chart,) = box.run_code("import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()").results
    assert base64.b64decode(chart.png).startswith(b"\x89PNG")
    (table,) = box.run_code("import pandas\npandas.DataFrame({'a': [1, 2], 'b': ['x', None]})").results
    assert table.data == {"a": [1, 2], "b": ["x", None]} and "<table" in table.html
    (saved,) = box.run_code("import PIL.Image\nPIL.Image.new('RGB', (2, 2)).save('saved.png')").results
    assert base64.b64decode(saved.png).startswith(b"\x89PNG")
    assert box.run_code("{'a': [1]}").results[0].json == {"a": [1]}


def test_interrupts_and_contexts(box: Sandbox) -> None:
    box.run_code("kept = 1")
    with pytest.raises(TimeoutException):
        box.run_code("import time; time.sleep(3600)", timeout=5)
    assert box.run_code("kept").text == "1"

    with pytest.raises(SandboxException, match="can enter"):
        box.create_code_context(cwd="/root")
    context = box.create_code_context(cwd="/tmp", request_timeout=SLOW)
    assert box.run_code("kept", context=context).error.name == "NameError"
    assert box.run_code("import os; os.getcwd(), os.environ['OWN']", context=context).text == "('/tmp', 'sandbox')"
    assert box.run_code("os._exit(1)", context=context).error.name == "KernelDied"
    assert box.run_code("y = 2; y", context=context).text == "2"
    box.restart_code_context(context)
    assert box.run_code("y", context=context).error.name == "NameError"
    box.remove_code_context(context)
    assert [c.id for c in box.list_code_contexts()] == ["default"]
