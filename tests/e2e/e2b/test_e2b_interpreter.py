"""The code interpreter, through E2B's Python and JavaScript SDKs."""

import asyncio
import base64
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import AsyncSandbox, Sandbox
from harness import CACHE, Server, wait_until
from upstream.issuers import canary
from upstream.web import guarded, hello

GVISOR = {"fumehood.tier": "gvisor"}
# In each language: how to print $NAME, and how to keep busy after saying so.
PRINT_NAME = {
    "python": "import os; print(os.environ.get('NAME', ''))",
    "js": "console.log(process.env.NAME ?? '')",
    "bash": 'echo "$NAME"',
}


def output(execution):
    assert execution.error is None, execution.error
    return "".join(execution.logs.stdout)


def await_pools(server):
    def are_full():
        return all(pool["ready"] == pool["size"] for pool in server.expect(200, "GET", "/v1/pools")["pools"])

    wait_until(are_full, "the pools are full", 240)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("interpreter")).start()
    yield {"server": server}
    server.stop()


@pytest.fixture
def box(shared, point_at):
    """One sandbox for the tests that leave it fit for use. Its interpreter starts on demand."""
    if "sandbox" not in shared:
        point_at(shared["server"])
        shared["sandbox"] = Sandbox.create(metadata=GVISOR, timeout=3600, envs={"NAME": "sandbox's"})
    return shared["sandbox"]


class Leaving(Exception):
    pass


def leave(_):
    raise Leaving


def test_state_output_and_errors(box):
    first = box.run_code("x = 6; import sys; print('out \\u2028é'); print('err', file=sys.stderr)")
    assert (first.logs.stdout, first.logs.stderr, first.results) == (["out \u2028é\n"], ["err\n"], [])
    second = box.run_code("import asyncio; await asyncio.sleep(0); x * 7")
    assert (second.text, second.execution_count) == ("42", first.execution_count + 1)
    assert box.run_code("'quoted'").text == "quoted"
    assert output(box.run_code("!echo {x} `pwd`\nimport os; _ = os.system('echo child')")) == ("6 /home/user\nchild\n")
    assert output(box.run_code("print('y' * 5_000_000, end='')")) == "y" * 5_000_000

    error = box.run_code("def fails():\n    return 1 / 0\nfails()").error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "return 1 / 0" in error.traceback and "\x1b" not in error.traceback
    for code, name in [
        ("1 +", "SyntaxError"),
        ("input()", "EOFError"),
        ("exit()", "SystemExit"),
        ("%no", "UsageError"),
    ]:
        assert box.run_code(code).error.name == name
    assert box.run_code("x").text == "6"


def test_output_arrives_while_the_code_runs(box):
    other = box.create_code_context(language="bash")
    code = "import os, time\nprint('waiting')\nwhile not os.path.exists('/tmp/seen'): time.sleep(0.01)\n'done'"
    assert box.run_code(code, on_stdout=lambda _: box.run_code("touch /tmp/seen", context=other)).text == "done"


def test_rich_results(box):
    frame = box.run_code(
        "import pandas as pd\npd.DataFrame({'a': [1.5, None], 'when': pd.to_datetime(['2024-01-02', None])})"
    ).results[0]
    assert frame.data == {"a": [1.5, None], "when": ["2024-01-02T00:00:00", None]}
    assert frame.is_main_result and "<table" in frame.html
    assert box.run_code("import numpy as np; {'a': np.arange(2), 1: None}").results[0].json == {"a": [0, 1], "1": None}

    shown = box.run_code("""
from IPython.display import Markdown
from PIL import Image
display(Markdown('# title'))
display({'text/csv': 'a,b'}, raw=True)
Image.new('RGB', (2, 2)).show()""").results
    assert (shown[0].markdown, shown[1].extra) == ("# title", {"text/csv": "a,b"})
    assert base64.b64decode(shown[2].png).startswith(b"\x89PNG") and not any(each.is_main_result for each in shown)


def test_the_libraries_work(box):
    code = """
import pandas as pd, scipy.stats, sklearn.linear_model
pd.DataFrame({'x': [1, 2, 3], 'y': [2, 4, 6]}).to_excel('table.xlsx')
table = pd.read_excel('table.xlsx')
print(round(sklearn.linear_model.LinearRegression().fit(table[['x']], table.y).coef_[0]), scipy.stats.norm.cdf(0))"""
    assert output(box.run_code(code)) == "2 0.5\n"


BOX = {"label": "a", "min": 1, "first_quartile": 2, "median": 3, "third_quartile": 4, "max": 4, "outliers": [50]}
CHARTS = {
    "plt.plot([1, 2], [3, float('nan')], label='l'); plt.axhline(1); plt.title('t'); plt.xlabel('Time (s)')": {
        "type": "line",
        "title": "t",
        "x_unit": "s",
        "y_label": None,
        "elements": [{"label": "l", "points": [[1, 3], [2, None]]}],
    },
    "pd.Series([1, 2], pd.date_range('2024-01-01', periods=2), name='s').plot(logy=True)": {
        "x_scale": "datetime",
        "y_scale": "log",
        "elements": [{"label": "s", "points": [["2024-01-01T00:00:00", 1], ["2024-01-02T00:00:00", 2]]}],
    },
    "plt.scatter(['a'], [2])": {"type": "scatter", "elements": [{"label": "Group 0", "points": [["a", 2]]}]},
    "plt.barh(['a', 'b'], [5, 7], label='g'); plt.xlabel('amount')": {
        "type": "bar",
        "y_label": "amount",
        "elements": [{"label": "a", "group": "g", "value": 5}, {"label": "b", "group": "g", "value": 7}],
    },
    "plt.pie([3, 1], labels='ab')": {
        "elements": [{"label": "a", "angle": 270, "radius": 1}, {"label": "b", "angle": 90, "radius": 1}]
    },
    "plt.boxplot([1, 2, 3, 4, 50], labels=['a'])": {"type": "box_and_whisker", "elements": [BOX]},
    "import seaborn; seaborn.boxplot(x=[1, 2, 3, 4, 50], y=['a'] * 5)": {"elements": [BOX]},
    "plt.subplots(1, 2)[0].suptitle('both')": {
        "type": "superchart",
        "title": "both",
        "elements": [{"type": "unknown", "title": None, "elements": []}] * 2,
    },
}


@pytest.mark.parametrize("code", CHARTS, ids=range(len(CHARTS)))
def test_charts(box, code):
    execution = box.run_code(f"import pandas as pd, matplotlib.pyplot as plt\n{code}\nplt.show()")
    assert execution.error is None, execution.error
    (figure,) = execution.results
    assert base64.b64decode(figure.png).startswith(b"\x89PNG")
    assert {name: figure.chart.to_dict()[name] for name in CHARTS[code]} == CHARTS[code]


def test_javascript(box):
    def run(code):
        return box.run_code(code, language="javascript")

    for _ in range(2):
        assert run("const a = 20; class B { c = 1 }; let d; function e() { return a }").results == []
    assert run("import { basename } from 'path'\nconst f = await Promise.resolve(e() + new B().c)").error is None
    assert run("basename('/x/' + f) + require('os').EOL.length").text == "211"
    assert run("({ list: [f, '\u2028'] })").results[0].json == {"list": [21, "\u2028"]}
    printed = run("console.log('y'.repeat(1e6)); await import('fs'); console.error('err')")
    assert (output(printed), printed.logs.stderr) == ("y" * 10**6 + "\n", ["err\n"])
    assert (run("null.x").error.name, run("1 +").error.name) == ("TypeError", "SyntaxError")
    assert run("await Promise.reject(new RangeError('why'))").error.value == "why"
    assert run("setTimeout(() => { throw 1 }); await new Promise((done) => setTimeout(done, 20)); a").text == "20"


def test_bash(box):
    def run(code):
        return box.run_code(code, language="bash")

    quiet = run("cd /usr; a=5; twice() { echo $(($1 * 2))!; }; PS1=prompt; sleep 600 &")
    assert (output(quiet), quiet.logs.stderr) == ("", [])
    failed = run("cat; echo err >&2; (exit 3)")
    assert (failed.error.value, failed.logs.stderr) == ("3", ["err\n"])
    assert run("if 'unfinished").error and run("echo ${unset?}").error
    assert output(run("twice $a; cat <<END\n$PWD\nEND")) == "10!\n/usr\n"


@pytest.mark.parametrize("language", PRINT_NAME)
def test_variables_last_for_one_call(box, language):
    code = PRINT_NAME[language]
    assert output(box.run_code(code, language=language, envs={"NAME": "it's\n$(own)"})) == "it's\n$(own)\n"
    assert output(box.run_code(code, language=language)) == "sandbox's\n"


@pytest.mark.parametrize(
    ("language", "busy", "check"),
    [
        ("python", "kept = 7; print('busy')\nwhile True: pass", "print(kept)"),
        ("python", "kept = 7\n!echo busy; sleep 600", "print(kept)"),
        ("js", "var kept = 7; console.log('busy'); for (;;);", "console.log(kept)"),
        ("js", "var kept = 7; console.log('busy'); await new Promise(() => {})", "console.log(kept)"),
        ("bash", "kept=7; echo busy; while :; do sleep 600; done; kept=8", "echo $kept"),
    ],
)
def test_a_caller_who_leaves_interrupts_the_code(box, language, busy, check):
    with pytest.raises(Leaving):
        box.run_code(busy, language=language, on_stdout=leave)
    assert output(box.run_code(check, language=language, timeout=30)) == "7\n"


def test_a_timeout_interrupts_the_code(box):
    with pytest.raises(TimeoutException):
        box.run_code("import time; time.sleep(600)", timeout=1)
    assert box.run_code("1 + 1", timeout=60).text == "2"


def test_contexts(box):
    context = box.create_code_context(cwd="/tmp/new/place")
    assert box.list_code_contexts()[-1] == context
    assert {"python", "javascript", "bash"} == {each.language for each in box.list_code_contexts()}
    assert box.run_code("own = 1; import os; os.getcwd()", context=context).text == "/tmp/new/place"
    assert box.run_code("own").error.name == "NameError"

    with ThreadPoolExecutor(8) as pool:
        counts = pool.map(lambda _: box.run_code("own += 1; own", context=context).text, range(8))
    assert sorted(counts) == list("23456789")

    stubborn = "import signal; signal.signal(2, signal.SIG_IGN); print('busy'); signal.pause()"
    ended = box.run_code(stubborn, context=context, on_stdout=lambda _: box.restart_code_context(context))
    assert ended.error.name == "ContextRestarting"
    assert box.run_code("own", context=context).error.name == "NameError"

    box.remove_code_context(context)
    assert context not in box.list_code_contexts()
    for use in (box.restart_code_context, box.remove_code_context, lambda gone: box.run_code("1", context=gone)):
        with pytest.raises(NotFoundException, match=context.id):
            use(context)


@pytest.mark.parametrize(
    ("language", "fatal"), [("python", "import os; os._exit(3)"), ("js", "process.exit(3)"), ("bash", "exit 3")]
)
def test_a_dead_kernel_is_reported_and_replaced(box, language, fatal):
    context = box.create_code_context(language=language)
    error = box.run_code(fatal, context=context).error
    assert error.name == "DeadKernelError" and "status 3" in error.value
    assert output(box.run_code(PRINT_NAME[language], context=context)) == "sandbox's\n"
    box.remove_code_context(context)


def test_a_dead_daemon_is_reported_and_replaced(box):
    assert box.run_code("kill -9 $PPID; sleep 1", language="bash").error.name == "DeadKernelError"
    assert box.run_code("1 + 1").text == "2"


def test_bad_requests_name_their_fault(box):
    with pytest.raises(SandboxException, match="it has python, javascript and bash"):
        box.run_code("1", language="r")
    with pytest.raises(SandboxException, match="cannot name a variable"):
        box.run_code("1", language="bash", envs={"a b": ""})
    with pytest.raises(SandboxException, match="cannot start python in /etc/passwd"):
        box.create_code_context(cwd="/etc/passwd")


def test_every_route_needs_a_token(box, shared):
    headers = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "49999"}
    with httpx.Client(base_url=f"http://127.0.0.1:{shared['server'].port}", headers=headers) as client:
        for route in (
            "POST /execute",
            "POST /contexts",
            "GET /contexts",
            "POST /contexts/a/restart",
            "DELETE /contexts/a",
        ):
            assert client.request(*route.split()).status_code == 401
        assert client.get("/contexts", headers={"E2B-Traffic-Access-Token": box.traffic_access_token}).is_success


def test_what_a_cell_does_is_recorded_under_it(box, shared):
    output(box.run_code("open('/tmp/by-a-cell', 'w').close()"))
    cell = shared["server"].events(sandbox=box.sandbox_id, event="command.start")[-1]
    writes = shared["server"].events(sandbox=box.sandbox_id, event="step.write")
    (write,) = (each for each in writes if each["file"]["path"] == "/tmp/by-a-cell")
    assert write["unmapped"]["step"] == cell["process"]["uid"]


def test_code_is_in_the_record_before_it_runs(box, shared):
    code = f"print('{canary()}'); import time; time.sleep(600)"

    def recorded():
        return json.dumps(shared["server"].events(sandbox=box.sandbox_id))

    def look(_):
        assert code in recorded() and "a value" not in recorded()
        raise Leaving

    before = recorded().count("the caller disconnected")
    with pytest.raises(Leaving):
        box.run_code(code, envs={"PRIVATE": "a value"}, on_stdout=look)
    wait_until(lambda: recorded().count("the caller disconnected") > before, "its end is recorded")


def test_a_pooled_interpreter_runs_already_and_gets_its_sandboxs_rights(make_server, point_at, internet, on_tier):
    token, host, tier = canary(), "api.example.test", on_tier["fumehood.tier"]
    internet.site(host, guarded(hello, f"Bearer {token}"))
    secret = {"from": {"env": "REAL"}, "env": "TOKEN", "inject": [{"host": host, "header": "Authorization: Bearer {}"}]}
    config = {
        "pools": [{"template": "code-interpreter", "tier": tier, "size": 1}],
        "egress": {"extra_ca": internet.ca_file},
        "secrets": {"s": secret},
        "agents": {"tester": {"secrets": ["s"]}},
    }
    server = make_server(config, env={"REAL": token})
    key = point_at(server)
    await_pools(server)
    fields = {"template": "code-interpreter", "secrets": ["s"], "env": {"NAME": "claimed"}, "timeout": 600}
    sandbox = Sandbox.connect(server.create(tier=tier, key=key, **fields))
    (description,) = server.sandboxes()
    assert description["limits"]["memory"] == 2 << 30

    kernel = server.run_in(sandbox.sandbox_id, "pgrep -f '[p]ython_kernel'")["stdout"]
    first = sandbox.run_code("import os; print(os.getpid())")
    assert (output(first), first.execution_count) == (kernel, 1)
    for language, code in PRINT_NAME.items():
        assert output(sandbox.run_code(code, language=language)) == "claimed\n"
    assert sandbox.run_code("os.environ['TOKEN']").text not in (token, None)
    assert (
        sandbox.run_code(f"import requests; requests.get('https://{host}/').text.strip()").text == f"hello from {host}"
    )
    refused = sandbox.run_code("!curl -s https://other.example.test")
    assert "refused other.example.test" in "".join(refused.logs.stderr)
    with pytest.raises(Leaving):
        sandbox.run_code("echo busy; sleep 600", language="bash", on_stdout=leave)
    assert output(sandbox.run_code("echo back", language="bash", timeout=30)) == "back\n"


def test_pooled_interpreters_differ_and_heed_start_up_variables(make_server, point_at):
    server = make_server({"pools": [{"template": "code-interpreter-v1", "tier": "gvisor", "size": 2}]})
    point_at(server)
    await_pools(server)
    plain = Sandbox.create(metadata=GVISOR)
    zoned = Sandbox.create(metadata=GVISOR, envs={"TZ": "Asia/Tokyo"})
    assert [each.run_code("import time; time.timezone").text for each in (plain, zoned)] == ["0", "-32400"]
    await_pools(server)
    draw = "import random; print(random.random(), hash('a'))"
    draws = [output(each.run_code(draw)).split() for each in (plain, Sandbox.create(metadata=GVISOR))]
    assert len({*draws[0], *draws[1]}) == 4


def test_the_async_sdk_and_a_lower_ceiling(make_server, point_at):
    server = make_server({"agents": {"tester": {"limits": {"memory": "1G"}, "templates": ["code-interpreter"]}}})
    point_at(server)

    async def use():
        sandbox = await AsyncSandbox.create("code-interpreter", metadata=GVISOR)
        assert server.sandboxes()[0]["limits"]["memory"] == 1 << 30
        # All at once, so that each finds no interpreter running.
        first = await asyncio.gather(*(sandbox.run_code(f"x{number} = {number}") for number in range(3)))
        assert sorted(each.execution_count for each in first) == [1, 2, 3]
        context = await sandbox.create_code_context(language="bash")
        assert output(await sandbox.run_code("echo $((1 + 2))", context=context)) == "3\n"
        assert (await sandbox.run_code("x0 + x1 + x2")).text == "3"

        with pytest.raises(TimeoutException, match="killed"):
            await sandbox.run_code("echo busy; sleep 600", context=context, on_stdout=lambda _: sandbox.kill())

    asyncio.run(use())


def test_the_javascript_sdk(e2b_env, js):
    js("""
        import { Sandbox } from '@e2b/code-interpreter'
        const sandbox = await Sandbox.create({ metadata: { 'fumehood.tier': 'gvisor' } })
        const lines = []
        await sandbox.runCode('x = 2; print(x)', { onStdout: (message) => lines.push(message.line) })
        assert.deepEqual(lines, ['2\\n'])
        assert.deepEqual((await sandbox.runCode('[x, float("nan")]')).results[0].json, [2, null])
        const { chart, png } = (await sandbox.runCode('import matplotlib.pyplot as p; p.bar(["a"], [x]);')).results[0]
        assert(png && chart.elements[0].value === 2)

        const context = await sandbox.createCodeContext({ language: 'javascript' })
        assert.equal((await sandbox.runCode('const y = process.env.Y; y', { context, envs: { Y: 'why' } })).text, 'why')
        await sandbox.restartCodeContext(context)
        assert.equal((await sandbox.runCode('y', { context })).error.name, 'ReferenceError')
        await sandbox.removeCodeContext(context)

        await assert.rejects(sandbox.runCode('import time; time.sleep(600)', { timeoutMs: 1000 }), /timed out/)
        assert.equal((await sandbox.runCode('x')).text, '2')
        const onStdout = () => sandbox.kill()
        await assert.rejects(sandbox.runCode('print(); import time; time.sleep(600)', { onStdout }), /killed/)
        process.exit() // the SDK leaves a timer running
    """)


def test_a_template_without_ipython_says_so(e2b_env):
    sandbox = Sandbox.create("base", metadata=GVISOR)
    assert "use code-interpreter-v1" in sandbox.run_code("1").error.value
    assert sandbox.run_code("1 + 1", language="js").text == "2"


def test_a_missing_template_names_its_mend(make_server, point_at, tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "engines").symlink_to(CACHE / "engines")
    point_at(make_server(env={"FUMEHOOD_CACHE_DIR": str(tmp_path)}))
    with pytest.raises(SandboxException, match="sudo fumehood setup code-interpreter"):
        Sandbox.create(metadata=GVISOR)
