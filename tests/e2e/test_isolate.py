"""The isolate tier: its languages, its limits, and its workers."""

import base64
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest
from harness import CACHE, REPO, Server, wait_until

# Copies standard input to standard output, and exits with the number of environment variables.
CAT = """(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "environ_sizes_get" (func $sizes (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  (func (export "_start")
    (i32.store (i32.const 0) (i32.const 100))
    (loop $more
      (i32.store (i32.const 4) (i32.const 1000))
      (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 4)))
      (if (i32.load (i32.const 4))
        (then (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8))) (br $more))))
    (drop (call $sizes (i32.const 0) (i32.const 4)))
    (call $exit (i32.load (i32.const 0)))))"""
# (module (func (export "_start") unreachable))
TRAP = bytes.fromhex("0061736d01000000 010401600000 03020100 070a01065f73746172740000 0a05010300000b")


def command(body, more=""):
    return f'(module {more} (memory (export "memory") 1) (func $self (export "_start") {body}))'


def wasi(name, parameters):
    return f'(import "wasi_snapshot_preview1" "{name}" (func ${name} (param {parameters}) (result i32)))'


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("isolates"), env={"HOST_ONLY": "1"}).start()
    yield server
    server.stop()


def ask(server, code, language="js", key=None, **fields):
    body = {"tier": "isolate", "language": language, "code": code, "timeout": 120} | fields
    return server.request("POST", "/v1/run", body, key=key)


def call(*arguments, **fields):
    reply = ask(*arguments, **fields)
    assert reply.status == 200, reply.body
    return reply.json()


def value(*arguments, **fields):
    result = call(*arguments, **fields)
    assert (result["exit_code"], result["boundary"]) == (0, "isolate"), result
    return result["result"]


def workers(server):
    return {each.pid: each for each in server.named("fumehood-isolat") if each.state != "Z"}


def in_background(*arguments, **fields):
    return ThreadPoolExecutor().submit(call, *arguments, **fields)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("inputs.n.map((n) => n * 2)", [2, 4]),
        ("let x = 1", None),
        ("Promise.resolve(3)", 3),
        ("const a = await new Promise((done) => setTimeout(done, 5, 4)); a + 1", 5),
        (
            "[2n ** 70n, NaN, new Map([['a', new Set([1])]]), '\\ud800\\0é']",
            [str(2**70), "NaN", {"a": [1]}, "\ufffd\0é"],
        ),
        ("new TextDecoder().decode(new TextEncoder().encode('é😀'))", "é😀"),
        ("structuredClone({ a: [new Date(0)] })", {"a": ["1970-01-01T00:00:00.000Z"]}),
        (
            "u = new URL('../c?x=1', 'https://A.test:443/a/b/'); u.searchParams.set('y', 'é &'); u",
            "https://a.test/a/c?x=1&y=%C3%A9+%26",
        ),
        ("process.env", {"GIVEN": "yes"}),
        ("Promise.reject(1).catch(() => 2)", 2),
    ],
)
def test_javascript_values(host, code, expected):
    assert value(host, code, inputs={"n": [1, 2]}, env={"GIVEN": "yes"}) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("[n * 2 for n in inputs['n']]", [2, 4]),
        ("x = 1", None),
        ("import asyncio\nawait asyncio.gather(asyncio.sleep(0.01, 1), asyncio.sleep(0, 2))", [1, 2]),
        ("import asyncio\nasyncio.run(asyncio.sleep(0, 3))", 3),
        ("import decimal, hashlib\nstr(decimal.Decimal(1) / 4), hashlib.sha256().hexdigest()[:4]", ["0.25", "e3b0"]),
        ("import colorsys, xml.dom.minidom as d\nd.parseString('<a>é</a>').firstChild.tagName", "a"),
        ("import dataclasses\n@dataclasses.dataclass\nclass P:\n x: int\nP(1)", "P(x=1)"),
        ("import datetime\ndatetime.datetime.now().year > 2024, 'é'.encode('cp437')", [True, "b'\\x82'"]),
        ("import os\ndict(os.environ)", {"GIVEN": "yes"}),
        ("input(), open.__name__", ["line", "open"]),
    ],
)
def test_python_values(host, code, expected):
    assert value(host, code, "python", inputs={"n": [1, 2]}, env={"GIVEN": "yes"}, stdin="line\n") == expected


@pytest.mark.parametrize(
    ("language", "code", "exit_code", "stdout", "stderr"),
    [
        ("js", "console.log('%d:', 1, { a: ['b'] }); console.error('e')", 0, "1: { a: [ 'b' ] }\n", "e\n"),
        ("js", "console.log(1)\n\nnull.x", 1, "1\n", "main.js:3"),
        ("js", "1\nlet let", 1, "", "main.js:2"),
        ("js", "setTimeout(() => { throw 'late' }); 1", 1, "", "late"),
        ("js", "(async () => { throw new Error('lost') })(); 1", 1, "", "Error: lost"),
        ("js", "try { process.exit(7) } finally { console.log('after') }", 7, "", ""),
        ("js", "await new Promise(() => {})", 13, "", "nothing is left to settle"),
        ("js", "(function f() { f() })()", 1, "", "RangeError"),
        ("js", "require('fs')", 1, "", "--tier auto"),
        ("js", "import fs from 'node:fs'", 1, "", "--tier auto"),
        ("js", "await import('node:fs')", 1, "", "--tier auto"),
        ("python", "print(1, end='')\n\n1 / 0", 1, "1", 'File "main.py", line 3'),
        ("python", "1\ndef", 1, "", "line 2"),
        ("python", "import sys; sys.exit(7)", 7, "", ""),
        ("python", "def f(): f()\nf()", 1, "", "RecursionError"),
        ("python", "import os; os.system('true')", 1, "", "--tier auto"),
        ("python", "import numpy", 1, "", "--tier auto"),
        ("python", "open('/etc/passwd')", 1, "", "--tier auto"),
        ("python", "import os; os.listdir('/')", 1, "", "--tier auto"),
        ("python", "import subprocess; subprocess.run(['true'])", 1, "", "--tier auto"),
        ("python", "import socket; socket.create_connection(('127.0.0.1', inputs))", 1, "", "--tier auto"),
        ("python", "import threading; threading.Thread().start()", 1, "", "--tier auto"),
    ],
)
def test_output_and_errors(host, language, code, exit_code, stdout, stderr):
    result = call(host, code, language, inputs=host.port)
    assert (result["ended_by"], result["exit_code"], result["stdout"]) == ("exit", exit_code, stdout), result
    assert stderr in result["stderr"]


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("js", "const seen = Array.mark ?? 0; Array.mark = 1; [seen, Math.random(), crypto.randomUUID()]"),
        (
            "python",
            "import random, uuid\nseen = getattr(uuid, 'm', 0); uuid.m = 1; seen, random.random(), uuid.uuid4()",
        ),
    ],
)
def test_each_call_is_new_in_the_same_worker(make_server, language, code):
    server = make_server()
    seen, numbers, ids = zip(*(value(server, code, language) for _ in range(5)), strict=True)
    assert (set(seen), len(set(numbers)), len(set(ids))) == ({0}, 5, 5)
    assert len(workers(server)) == 1


SLEEP = command(
    "(i64.store (i32.const 24) (i64.const 60000000000)) (i32.store (i32.const 16) (i32.const 1))"
    "(drop (call $poll_oneoff (i32.const 0) (i32.const 100) (i32.const 1) (i32.const 200)))",
    wasi("poll_oneoff", "i32 i32 i32 i32"),
)
FILL = command("(drop (memory.grow (i32.const 8000))) (memory.fill (i32.const 0) (i32.const 1) (i32.const 500000000))")
SMALL = {"limits": {"memory": "32M"}}


@pytest.mark.parametrize(
    ("language", "code", "fields", "ended_by", "reason"),
    [
        ("js", "for (;;);", {"timeout": 0.3}, "timeout", "time limit of 300ms"),
        ("js", "console.log(); setTimeout(() => {}, 60000)", {"timeout": 0.3}, "timeout", "time limit"),
        ("js", "for (let all = [], i = 0; i < 500; i++) all.push(new Uint8Array(1e6).fill(1))", SMALL, "memory", "32M"),
        ("js", "for (let i = 0; i < 100; i++) console.log('x'.repeat(1e6))", {}, "failure", "output limit"),
        ("js", "'x'.repeat(9e6)", {}, "failure", "value is over 8 MiB"),
        ("python", "import time; time.sleep(60)", {"timeout": 0.3}, "timeout", "time limit"),
        ("python", "[b'x' * (10**6 + i) for i in range(500)]", SMALL, "memory", "32M"),
        ("wasm", command("(loop (br 0))"), {"timeout": 0.3}, "timeout", "time limit"),
        ("wasm", SLEEP, {"timeout": 1}, "timeout", "time limit"),
        ("wasm", FILL, SMALL, "memory", "32M"),
        ("wasm", command("(call $self)"), {}, "exit", "stack limit"),
        ("wasm", base64.b64encode(TRAP).decode(), {}, "exit", "unreachable"),
        ("wasm", base64.b64encode(TRAP[:-2]).decode(), {}, "failure", "no WebAssembly module"),
        ("wasm", "", {}, "failure", "no WebAssembly module"),
        ("wasm", "(module)", {}, "exit", "_start"),
        ("wasm", command("", '(import "env" "f" (func))'), {}, "failure", "env::f"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_limit_ends_that_call_alone(host, language, code, fields, ended_by, reason):
    result = call(host, code, language, **fields)
    assert (result["ended_by"], reason in result["reason"], result["exit_code"] != 0) == (ended_by, True, True), result
    assert value(host, command("") if language == "wasm" else "", language, limits=fields.get("limits")) is None


def test_a_client_that_stops_reading_does_not_stop_the_clock(make_server):
    server = make_server()
    code = "console.log('x'.repeat(6e7))"
    with server.popen("run", "--tier", "isolate", "--timeout", "2", "--lang", "js", "-c", code) as client:
        wait_until(lambda: server.named("fumehood-isolat"), "the worker runs")
        wait_until(lambda: not workers(server), "the worker is killed")
        client.communicate()
    assert client.returncode == 124


def test_a_silent_call_ends_while_the_server_is_stuck(make_server):
    server = make_server()
    assert value(server, "1") == 1
    (stuck,), (pid,) = server.named("fumehood-server"), workers(server)

    def megabytes():
        return int(workers(server)[pid].status()["VmRSS"].split()[0]) >> 10

    code = "const sign = new Uint8Array(2e8).fill(1); await new Promise((done) => setTimeout(done, 1e6))"
    silent = in_background(server, code, timeout=8)
    wait_until(lambda: pid not in workers(server) or megabytes() > 100, "the call runs")
    os.kill(stuck.pid, signal.SIGSTOP)
    try:
        wait_until(lambda: not workers(server), "the worker is killed")
    finally:
        os.kill(stuck.pid, signal.SIGCONT)
    assert silent.result()["ended_by"] == "timeout"


def test_a_module_reads_input_and_has_no_folder(host):
    result = call(host, CAT, "wasm", stdin="é" * 100000, env={"A": "1"}, inputs=[1])
    assert (result["stdout"], result["exit_code"]) == ("é" * 100000, 2)

    is_no_folder = "(if (i32.ne (call $fd_prestat_get (i32.const 3) (i32.const 0)) (i32.const 8)) (then unreachable))"
    assert value(host, command(is_no_folder, wasi("fd_prestat_get", "i32 i32")), "wasm") is None


def test_a_module_is_compiled_in_a_new_worker_once_for_each_owner(make_server):
    server = make_server()
    counts = []
    for user, code in [("a", CAT), ("a", CAT), ("a", command("")), ("a", CAT), ("b", command("")), ("b", CAT)]:
        assert value(server, code, "wasm", user=user) is None
        counts.append(len(workers(server)))
    assert counts == [1, 1, 2, 2, 3, 4]


def test_each_owner_has_a_jailed_worker_of_its_own(make_server):
    server = make_server()
    for agent, user in [("a", None), ("a", "u"), ("b", "u"), ("a", "u")]:
        assert value(server, "1", agent=agent, user=user) == 1

    statuses = [each.status() for each in workers(server).values()]
    assert len(statuses) == len({status["Uid"] for status in statuses}) == 3
    assert {(status["Seccomp"], status["NoNewPrivs"], int(status["CapEff"], 16)) for status in statuses} == {
        ("2", "1", 0)
    }
    for pid, worker in workers(server).items():
        assert set(os.listdir(f"/proc/{pid}/root")) <= {"dev", "lib", "lib64", "proc", "usr"}
        assert os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net")
        assert "libwasmtime" in worker.read("maps")
    assert not any("libwasmtime" in each.read("maps") for each in server.named("fumehood-server"))


def test_a_crashed_worker_ends_its_own_call_only(make_server):
    server = make_server()
    assert value(server, "1", user="doomed") == 1
    (pid,) = workers(server)
    doomed, other = (in_background(server, "for (;;);", user=user) for user in ("doomed", "other"))
    wait_until(lambda: len(server.sandboxes()) == 2 and workers(server)[pid].state == "R", "both run")

    os.kill(pid, signal.SIGKILL)
    assert (doomed.result()["ended_by"], "SIGKILL" in doomed.result()["reason"]) == ("failure", True)
    (listed,) = server.sandboxes()
    assert (listed["user"], listed["boundary"]) == ("other", "isolate")

    stranger = server.key("stranger")
    assert server.sandboxes(stranger) == []
    server.expect(404, "DELETE", f"/v1/sandboxes/{listed['sandbox_id']}", key=stranger)
    server.kill(listed["sandbox_id"])
    assert other.result()["ended_by"] == "killed"
    assert value(server, "2", user="doomed") == 2


def test_revoking_a_key_or_stopping_the_server_ends_calls(make_server):
    server = make_server()
    key = server.expect(201, "POST", "/v1/keys", {"agent": "a"})
    revoked = in_background(server, "setTimeout(() => {}, 1e6)", key=key["key"])
    in_background(server, "setTimeout(() => {}, 1e6)", session="stopped")
    wait_until(lambda: len(server.sandboxes()) == 2, "both run")

    assert server.request("DELETE", f"/v1/keys/{key['id']}").status < 300
    assert (revoked.result()["ended_by"], len(server.sandboxes())) == ("killed", 1)
    server.stop()
    assert "the server was stopped" in json.dumps(server.start().events(session="stopped")[-1])


def test_the_example_runs(host):
    env = {"FUMEHOOD_URL": f"http://127.0.0.1:{host.port}", "FUMEHOOD_API_KEY": host.key("demo")}
    words = subprocess.check_output([sys.executable, REPO / "examples/isolate_orders.py"], env=env, text=True).split()
    assert set(words[1::2]) == {"bulk", "single"}


def test_policy_and_record_apply(make_server):
    agents = {
        "small": {"tiers": ["isolate"], "templates": ["other"], "limits": {"memory": "64M"}},
        "linux": {"tiers": ["gvisor"]},
    }
    server = make_server({"agents": agents})
    small, linux = server.key("small"), server.key("linux")

    assert "agents.linux.tiers" in ask(server, "1", key=linux).message
    assert ask(server, "1", key=small, limits={"memory": "1G"}).status == 403
    assert ask(server, "1", key=small, tier="auto").status == 403
    result = call(server, "6 * 7", key=small, user="alice", session="s")
    assert result["result"] == 42

    events = wait_until(lambda: len(found := server.events(session="s")) == 4 and found, "the end is recorded")
    assert [event.get("api", {}).get("operation") for event in events[::3]] == ["sandbox.start", "sandbox.end"]
    assert "6 * 7" in json.dumps(events[1])
    assert all(word in json.dumps(event) for event in events for word in ("small", "alice", result["sandbox_id"]))


@pytest.mark.parametrize(
    "fields",
    [
        {"code": None, "language": None, "command": ["true"]},
        {"language": "bash"},
        {"files": {"a": ""}},
        {"outputs": ["a"]},
        {"cwd": "/"},
        {"template": "base"},
        {"stdin": "text"},
    ],
)
def test_what_needs_linux_names_the_tier(host, fields):
    reply = ask(host, **({"code": "1"} | fields))
    assert (reply.status, "--tier auto" in reply.message) == (400, True), reply.body


def test_other_entrances_name_the_tier(host):
    assert "--tier auto" in host.request("POST", "/v1/sandboxes", {"tier": "isolate"}).message
    body = json.dumps({"templateID": "base", "metadata": {"fumehood.tier": "isolate"}})
    with closing(HTTPConnection("127.0.0.1", host.port)) as e2b:
        e2b.request("POST", "/sandboxes", body, {"X-API-Key": host.key("e2b")})
        assert b"--tier auto" in e2b.getresponse().read()
    assert "--tier isolate" in ask(host, CAT, "wasm", tier="auto").message


def test_command_line(host, tmp_path):
    def run(*arguments, **options):
        done = host.cli("run", "--tier", "isolate", "--lang", *arguments, cwd=tmp_path, **options)
        return done.returncode, done.stdout, done.stderr

    (tmp_path / "cat.wat").write_text(CAT)
    (tmp_path / "trap.wasm").write_bytes(TRAP)
    assert run("js", "-c", "console.log(inputs.a)", "--inputs", '{"a": 1}') == (0, b"1\n", b"")
    assert json.loads(run("python", "-c", "1 + 1", "--json")[1])["result"] == 2
    assert run("wasm", "cat.wat", input=b"\xff\0") == (0, b"\xff\0", b"")
    assert run("wasm", "trap.wasm")[0] == 134
    status, _, complaint = run("js", "-c", "1", "--in", "cat.wat")
    assert (status, b"--tier auto" in complaint) == (125, True)
    assert json.loads(host.cli("doctor", "--json").stdout)["tiers"]["isolate"]["ok"]


def test_python_that_is_not_prepared_names_the_command(make_server, tmp_path):
    for engine in ("wasmtime", "isolate-js"):
        (tmp_path / "engines" / engine).mkdir(parents=True)
        for file in (CACHE / "engines" / engine).iterdir():
            (tmp_path / "engines" / engine / file.name).write_bytes(file.read_bytes())
    server = make_server(env={"FUMEHOOD_CACHE_DIR": str(tmp_path)})

    assert "sudo fumehood setup isolate-python" in ask(server, "1", "python").message
    assert value(server, "1") == 1
