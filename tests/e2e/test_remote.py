"""The remote tier, with a second fumehood as the provider. The first has no cache, and so no engine or template."""

import json
import os
import random
import signal

import ocsf
import pytest
from harness import Server, wait_until
from providers import make_certificate

REMOTE = ("--tier", "remote")


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    directory = tmp_path_factory.mktemp("provider")
    cert, key = make_certificate(directory)
    config = {"pools": [], "agents": {"default": {"tiers": ["gvisor"], "egress_on_request": True}}}
    made = Server(directory, config).start("--tls-cert", cert, "--tls-key", key)
    (directory / "api.key").write_text(made.key("front") + "\n")
    (directory / "api.key").chmod(0o600)
    made.section = {
        "url": f"https://127.0.0.1:{made.port}",
        "key": {"file": str(directory / "api.key")},
        "ca": str(cert),
        "templates": {"base": {"id": "base"}},
        "egress": True,
    }
    yield made
    made.discard()


@pytest.fixture(scope="module")
def front(provider, tmp_path_factory):
    directory = tmp_path_factory.mktemp("front")
    config = {"remote": provider.section, "agents": {"default": {"tiers": ["remote"], "egress_on_request": True}}}
    made = Server(directory, config, {"FUMEHOOD_CACHE_DIR": str(directory / "none")}).start()
    yield made
    made.discard()
    ocsf.assert_record_valid(made.state / "record")


@pytest.fixture(scope="module")
def box(front):
    sandbox = create(front, timeout=900)
    yield sandbox
    front.kill(sandbox)


def create(server, **fields):
    return server.expect(201, "POST", "/v1/sandboxes", {"tier": "remote"} | fields)["sandbox_id"]


def details(server, sandbox, operation):
    found = [each for each in server.events(sandbox=sandbox) if each["metadata"]["event_code"] == operation]
    return found and found[-1]["unmapped"]["details"]


def is_there(provider, front, sandbox):
    theirs = details(front, sandbox, "remote.create")["provider_sandbox_id"]
    return theirs in [each["sandbox_id"] for each in provider.sandboxes()]


def test_a_run_happens_at_the_provider_and_is_recorded_here(front, provider):
    body = {"tier": "remote", "language": "python", "code": "print('hi')\nsum(inputs)", "inputs": [1, 2], "timeout": 99}
    result = front.expect(200, "POST", "/v1/run", body, key=front.key("default"))
    assert [result[name] for name in ("boundary", "exit_code", "stdout", "result")] == ["remote", 0, "hi\n", 3]

    sandbox = result["sandbox_id"]
    wait_until(lambda: details(front, sandbox, "sandbox.end"), "its books are closed")
    assert {"processes", "network traffic"} <= set(details(front, sandbox, "sandbox.start")["not_observed"])
    assert details(front, sandbox, "remote.destroy")["outcome"] == "destroyed"
    assert not is_there(provider, front, sandbox)
    assert not list((front.state / "data/remote").iterdir())
    assert front.request("POST", "/v1/run", {"command": ["true"]}).status in (403, 503), "auto never means remote"


def test_files_go_in_whole_and_come_back_through_the_guard(front, tmp_path):
    source, big, deep = tmp_path / "source", random.Random(1).randbytes(700_001), "d" * 120 + "/-a b\n\\n"
    (source / deep).parent.mkdir(parents=True)
    (source / deep).write_bytes(big)
    (source / "tool").write_text("#!/bin/sh\necho ran\n")
    (source / "tool").chmod(0o750)
    os.utime(source / "tool", (1e9, 1e9))
    (source / "link").symlink_to("tool")
    script = """source/link; cp -a source out; cd out; ln tool twin; ln -s /etc/passwd leak; mkfifo pipe
        mkdir -p .git/hooks; echo x >.git/hooks/pre-commit; sudo sh -c 'umask 77; echo r >roots'; sleep 999 &"""
    options = ["--in", source, "--out", f"out:{tmp_path}/out", "--out", f"absent:{tmp_path}/absent", "--timeout", "99"]
    done = front.cli("run", *REMOTE, *options, "--", "bash", "-c", script)

    out = tmp_path / "out"
    assert done.stdout == b"ran\n", done.stderr
    assert (out / deep).read_bytes() == big and (out / "roots").read_text() == "r\n"
    assert ((out / "tool").stat().st_mode & 0o777, (out / "tool").stat().st_mtime) == (0o750, 1e9)
    assert os.readlink(out / "link") == "tool" and (out / "twin").read_text() == (source / "tool").read_text()
    assert not any(os.path.lexists(out / name) for name in ("leak", "pipe", ".git/hooks/pre-commit"))
    assert b"leak" in done.stderr and b"absent" in done.stderr


def test_streams_pass_byte_for_byte_and_at_once(front, box):
    data = random.Random(2).randbytes(2_000_000) + b"\xff"
    done = front.cli("exec", box, "--", "sh", "-c", "cat; printf 'e\\377' >&2; exit 7", input=data)
    assert (done.returncode, done.stderr) == (7, b"e\xff") and done.stdout == data

    with front.popen("exec", box, "--", "sh", "-c", "echo asks; read x; echo got $x") as talk:
        assert talk.stdout.readline() == b"asks\n"
        assert talk.communicate(b"it\n")[0] == b"got it\n"
    assert front.cli("exec", box, "--", "head", "-c", "1", input=data).stdout == data[:1]


@pytest.mark.parametrize(
    ("command", "status"), [(["no-such-program"], 127), (["/etc"], 126), (["sh", "-c", "kill -TERM $$"], 143)]
)
def test_exit_statuses_are_as_on_a_local_tier(front, box, command, status):
    result = front.run_in(box, command=command)
    assert result["exit_code"] == status and "Terminated" not in result["stderr"]


def test_a_lasting_sandbox_keeps_files_and_takes_a_directory_and_variables(front, box, tmp_path):
    (tmp_path / "a").write_text("kept")
    assert front.cli("cp", tmp_path / "a", f"{box}:a").returncode == 0
    result = front.run_in(box, "cat ~/a; echo $WORD $PWD $(id -un) >b", cwd="/work/here", env={"WORD": "w"})
    assert result["stdout"] == "kept", result
    assert front.cli("cp", f"{box}:/work/here/b", tmp_path / "b").returncode == 0
    assert (tmp_path / "b").read_text() == "w /work/here user\n"


def test_a_commands_time_limit_ends_its_children_but_not_the_sandbox(front, box):
    def sleepers():
        return front.run_in(box, "grep -las '^sleep.98765' /proc/[0-9]*/cmdline | wc -l")["stdout"]

    with front.popen("exec", "--timeout", "600", box, "--", "bash", "-c", "sleep 98765 & sleep 98765") as waiting:
        wait_until(lambda: sleepers() == "2\n", "both run")
        waiting.kill()
    wait_until(lambda: sleepers() == "0\n", "both are gone")
    result = front.run_in(box, "sleep 98765", timeout=1)
    assert (result["exit_code"], result["ended_by"]) == (124, "timeout")
    wait_until(lambda: sleepers() == "0\n", "it is gone")


def test_a_runs_time_limit_destroys_the_sandbox(front, provider):
    result = front.expect(200, "POST", "/v1/run", {"tier": "remote", "command": ["sleep", "999"], "timeout": 1})
    assert (result["exit_code"], result["ended_by"]) == (124, "timeout")
    wait_until(lambda: not is_there(provider, front, result["sandbox_id"]), "it is destroyed")


def test_the_e2b_sdk_works_through_it(front, monkeypatch):
    from e2b import FileNotFoundException, PtySize, Sandbox, SandboxException

    url = f"http://127.0.0.1:{front.port}"
    for name, value in {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": front.key("default")}.items():
        monkeypatch.setenv(name, value)
    with Sandbox.create(metadata={"fumehood.tier": "remote"}) as sandbox:
        files = sandbox.files
        assert files.write("d/a", "text").path == "/home/user/d/a" and files.read("d/a") == "text"
        assert files.make_dir("d/e") and not files.make_dir("d/e")
        assert files.rename("d/a", "d/b").size == 4
        assert {each.name: each.type.value for each in files.list("d")} == {"b": "file", "e": "dir"}
        files.remove("d")
        with pytest.raises(FileNotFoundException):
            files.read("d/b")
        with pytest.raises(SandboxException, match="cannot watch"):
            files.watch_dir(".")

        assert sandbox.commands.run("id -un", user="root").stdout == "root\n"
        assert sandbox.commands.run("sleep 999", background=True).kill()
        terminal, shown = sandbox.pty.create(PtySize(rows=20, cols=70)), []
        sandbox.pty.resize(terminal.pid, PtySize(rows=21, cols=71))
        sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
        terminal.wait(on_pty=shown.append)
        assert b"21 71" in b"".join(shown)


def test_the_provider_is_told_to_open_only_what_was_granted(front, provider, box):
    def reach(sandbox):
        theirs = details(front, sandbox, "remote.create")["provider_sandbox_id"]
        return json.dumps(details(provider, theirs, "sandbox.start")["egress"])

    assert reach(box) == "[]"
    assert front.run_in(box, "getent hosts api.example.com")["exit_code"] != 0
    opened = create(front, allow=["api.example.com"])
    assert "api.example.com" in reach(opened)
    front.kill(opened)
    assert not is_there(provider, front, opened), "a kill answers once the provider has"


def test_what_a_remote_sandbox_cannot_do_is_refused_and_harms_nothing(front, box):
    for command in (["pause"], ["fork"], ["checkpoint", "create"]):
        done = front.cli(*command, box)
        assert done.returncode == 125 and b"a remote sandbox cannot" in done.stderr, done.stderr
    assert front.run_in(box, "echo alive")["stdout"] == "alive\n"


def test_a_wrong_certificate_or_key_is_refused(provider, make_server, tmp_path):
    cert, _ = make_certificate(tmp_path)
    for change, words in [({"ca": str(cert)}, "does not verify"), ({"key": {"env": "KEY"}}, "the provider says")]:
        server = make_server({"remote": provider.section | change}, env={"KEY": "e2b_wrong"})
        reply = server.request("POST", "/v1/run", {"tier": "remote", "command": ["true"]})
        assert reply.status == 500 and words in reply.message
        assert not list((server.state / "data/remote").iterdir())


def test_a_stop_or_the_start_after_a_crash_destroys_the_sandbox(provider, make_server):
    server = make_server({"remote": provider.section | {"lease": "1h"}})
    crashed = create(server)
    theirs = details(server, crashed, "remote.create")["provider_sandbox_id"]
    os.kill(server.named("fumehood-server")[0].pid, signal.SIGKILL)
    server.process.wait(60)
    assert theirs in [each["sandbox_id"] for each in provider.sandboxes()]

    server.start()
    assert wait_until(lambda: details(server, crashed, "remote.destroy"), "it is swept")["outcome"] == "destroyed"
    assert not is_there(provider, server, crashed)

    theirs = details(server, create(server), "remote.create")["provider_sandbox_id"]
    server.stop()
    wait_until(lambda: theirs not in [each["sandbox_id"] for each in provider.sandboxes()], "it is destroyed")


def test_the_lease_is_renewed_and_ends_the_sandbox_of_a_server_that_never_returns(provider, make_server):
    server = make_server({"remote": provider.section | {"lease": "18s"}})
    theirs = details(server, create(server), "remote.create")["provider_sandbox_id"]
    wait_until(lambda: details(provider, theirs, "sandbox.timeout"), "the lease is renewed")
    os.kill(server.named("fumehood-server")[0].pid, signal.SIGKILL)
    assert wait_until(lambda: details(provider, theirs, "sandbox.end"), "it ends")["ended_by"] == "timeout"
