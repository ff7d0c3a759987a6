"""Keys, bad requests, the record of a run, and the commands about the server itself."""

import base64
import hashlib
import json
import re
import socket
import struct
import subprocess
import sys

import pytest
from harness import REPO, UnixConnection, wait_until

TRUE = {"tier": "gvisor", "command": ["true"]}


def test_tcp_needs_a_key_and_health_does_not(server):
    key = server.cli("key", "create", "--agent", "triage").stdout.decode()

    assert re.fullmatch(r"e2b_[0-9a-f]{40}\n", key)
    assert server.request("GET", "/health", tcp=True).status == 200
    assert server.request("POST", "/v1/run", TRUE, tcp=True).status == 401
    assert server.request("POST", "/v1/run", TRUE, key="e2b_" + "0" * 40).status == 401
    assert server.run("echo ok", key=key.strip())["stdout"] == "ok\n"
    stored = b"".join(
        path.read_bytes() for folder in ("record", "data") for path in (server.state / folder).glob("*.*")
    )
    assert b"triage" in stored and key.strip().encode() not in stored


def test_an_agent_has_only_its_own_sandboxes_and_name(server):
    mine, theirs = server.key("mine"), server.key("theirs")
    sandbox = server.create(key=mine)
    path = f"/v1/sandboxes/{sandbox}"

    assert server.sandboxes(theirs) == []
    assert server.request("GET", path, key=theirs).status == 404
    assert server.request("POST", f"{path}/run", {"command": ["true"]}, key=theirs).status == 404
    assert server.request("DELETE", path, key=theirs).status == 404
    assert server.request("POST", "/v1/run", TRUE | {"agent": "mine"}, key=theirs).status == 403
    assert [each["sandbox_id"] for each in server.sandboxes(mine)] == [sandbox]
    assert server.request("DELETE", path, key=mine).status == 204


def test_roles_limit_keys_and_the_record(server):
    agent, auditor = server.key("a"), server.key("b", role="auditor")

    assert server.request("POST", "/v1/keys", {"agent": "a", "role": "operator"}, key=agent).status == 403
    assert server.request("GET", "/v1/record", key=agent).status == 403
    assert server.request("GET", "/v1/record", key=auditor).status == 200
    assert server.request("POST", "/v1/run", TRUE, key=auditor).status == 403


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "not valid JSON"),
        (b"[]", 400, "object"),
        (b'{"command": ["a"], "command": ["b"]}', 400, "duplicate"),
        ({}, 400, '"command"'),
        ({"command": "true"}, 400, "array of strings"),
        ({"command": []}, 400, "empty"),
        ({"command": ["a\0b"]}, 400, "NUL"),
        ({"code": "1"}, 400, "language"),
        ({"code": "1", "language": "pyton"}, 400, 'did you mean "python"'),
        (TRUE | {"timout": 1}, 400, 'did you mean "timeout"'),
        (TRUE | {"timeout": -1}, 400, "timeout"),
        (TRUE | {"timeout": 0}, 400, "out of range"),
        (TRUE | {"inputs": 1}, 400, '"code"'),
        (TRUE | {"tier": "gvisr"}, 400, "gvisor"),
        (TRUE | {"template": "absent"}, 404, "absent"),
        (TRUE | {"limits": {"memory": "12 parsecs"}}, 400, "not a size"),
        (TRUE | {"limits": {"memory": 512}}, 400, "out of range"),
        (TRUE | {"env": {"A=B": "c"}}, 400, "env"),
        (TRUE | {"files": {"../up": ""}}, 400, "../up"),
        (TRUE | {"files": {"a": "not base64!"}}, 400, "base64"),
        (TRUE | {"outputs": ["/etc/passwd"]}, 400, "outputs"),
        (TRUE | {"session": "a\x1b[2J"}, 400, "session"),
    ],
)
def test_a_bad_request_names_its_cause(server, body, status, cause):
    reply = server.request("POST", "/v1/run", body)

    assert (reply.status, cause in reply.message) == (status, True), reply.message


@pytest.mark.parametrize(
    ("head", "status"),
    [
        ("Content-Length: 99999999999", 413),
        ("Content-Length: 1\r\nContent-Length: 2", 400),
        ("Content-Length: 2\r\nBad Name: 1", 400),
    ],
)
def test_a_bad_head_is_refused_without_waiting_for_the_body(server, head, status):
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        authorization = f"Authorization: Bearer {server.key('raw')}"
        connection.sendall(f"POST /v1/run HTTP/1.1\r\nHost: localhost\r\n{authorization}\r\n{head}\r\n\r\n".encode())

        assert connection.recv(12) == b"HTTP/1.1 %d" % status


def test_unknown_routes_and_methods(server):
    wrong_method = server.request("GET", "/v1/run")

    assert (wrong_method.status, wrong_method.headers["Allow"]) == (405, "POST")
    assert server.request("GET", "/v1/nothing").status == 404


def test_a_run_is_recorded_whole_and_chained(server):
    key = server.key("clerk", user="alice")
    script = "tr a-z A-Z < in > out; getent hosts wanted.example.test; exit 4"
    files = {"in": base64.b64encode(b"text").decode()}
    result = server.run(script, key=key, session="books", files=files, outputs=["out"], env={"NAME": "its-value"})
    wait_until(lambda: server.events(session="books")[-1]["metadata"]["event_code"] == "sandbox.end", "it has ended")
    events = server.events(session="books")
    by_code = {each["metadata"]["event_code"]: each for each in events}

    assert [code for code in by_code if not code.startswith("step.")] == [
        "sandbox.start",
        "file.in",
        "command.start",
        "dns.query",
        "file.out",
        "command.end",
        "sandbox.end",
    ]
    for each in events:
        assert (each["actor"]["app_name"], each["actor"]["user"]["name"]) == ("clerk", "alice")
        assert (each["device"]["uid"], each["unmapped"]["boundary"]) == (result["sandbox_id"], "gvisor")
    assert by_code["sandbox.start"]["unmapped"]["details"]["limits"]["memory"] == 512 << 20
    assert script in by_code["command.start"]["process"]["cmd_line"]
    assert by_code["file.in"]["file"]["hashes"][0]["value"] == hashlib.sha256(b"text").hexdigest()
    assert by_code["file.out"]["file"]["hashes"][0]["value"] == hashlib.sha256(b"TEXT").hexdigest()
    assert (by_code["dns.query"]["action"], by_code["command.end"]["exit_code"]) == ("Denied", 4)
    assert "its-value" not in json.dumps(events)


def test_the_documented_check_verifies_the_chain_and_finds_an_edit(make_server):
    server = make_server()
    server.run("echo original")
    server.stop()
    checker = re.search(r"```python\n(.*?)```", (REPO / "docs/record.md").read_text(), re.S)[1]
    (segment,) = server.state.glob("record/*.jsonl")

    count = subprocess.check_output([sys.executable, "-c", checker, segment.parent]).split()[0]
    assert int(count) == len(segment.read_text().splitlines()) >= 4
    segment.write_text(segment.read_text().replace("original", "innocent"))
    assert (
        b"event 2 breaks" in subprocess.run([sys.executable, "-c", checker, segment.parent], capture_output=True).stderr
    )


def test_a_refused_request_is_recorded(server):
    assert server.request("POST", "/v1/run", TRUE | {"tier": "container", "session": "refused"}).status == 403

    (event,) = server.events(session="refused")
    assert event["action"] == "Denied" and "reviewed" in event["status_detail"]


def test_serve_keeps_keys_off_the_network_unless_told(make_server):
    server = make_server(start=False)
    refusal = server.cli("serve", "--listen", "0.0.0.0:0")
    assert refusal.returncode == 125 and b"--allow-cleartext" in refusal.stderr

    with server.popen("serve", "--listen", "0.0.0.0:0", "--allow-cleartext") as allowed:
        assert b"listening on http://0.0.0.0:" in allowed.stderr.readline()
        allowed.terminate()


def test_doctor_tells_what_works_and_what_mends_the_rest(make_server, tmp_path):
    server = make_server(start=False)
    healthy = json.loads(server.cli("doctor", "--json").stdout)
    bare = server.cli("doctor", env={"FUMEHOOD_CACHE_DIR": str(tmp_path)})

    assert healthy["ok"] and all(healthy["tiers"][name]["ok"] for name in ("gvisor", "container", "microvm-emulated"))
    assert server.start().expect(200, "POST", "/v1/run", {"command": ["true"]})["boundary"] == healthy["auto"]
    assert bare.returncode == 1 and re.search(
        rb"base template +not built\n +to mend: +sudo fumehood setup", bare.stdout
    )


def test_a_flood_of_wrong_keys_is_counted_and_cannot_fill_the_record(make_server):
    server, attempts = make_server(), []

    def all_are_counted():
        attempts.append(server.request("GET", "/v1/sandboxes", key="wrong").status)
        return sum(event.get("count", 1) for event in server.events()) == len(attempts)

    attempts += [server.request("GET", "/v1/sandboxes", key="wrong").status for _ in range(1000)]
    wait_until(all_are_counted, "an event sums up the rest")

    assert set(attempts) == {401}
    assert 200 <= len(server.events()) < 500
    assert server.sandboxes(key=server.key("triage")) == []


@pytest.mark.parametrize("announced", [1 << 17, 1 << 20], ids=["whole", "cut short"])
def test_a_file_is_recorded_though_its_transfer_is_abandoned(server, announced):
    sandbox, data = server.create(), b"x" * (1 << 17)
    entry = struct.pack(">BHQQIH", 1, 0o644, announced, 0, 0, 4) + b"data\0\0"
    connection = UnixConnection(server.state)
    upgrade = {"Connection": "Upgrade", "Upgrade": "fumehood-stream/1"}
    connection.request("POST", f"/v1/sandboxes/{sandbox}/run", json.dumps({"command": ["true"]}), upgrade)
    with connection.sock as link:
        assert b" 101 " in link.recv(1 << 16)
        link.sendall(struct.pack(">BI", 5, len(entry)) + entry + struct.pack(">BI", 6, len(data)) + data)
        wait_until(lambda: server.run_in(sandbox, "wc -c <data")["stdout"] == f"{len(data)}\n", "the data is in")

    def files():
        return [event["file"] for event in server.events(sandbox=sandbox, event="file")]

    (file,) = wait_until(files, "the file is recorded")
    assert (file["size"], file["hashes"][0]["value"]) == (len(data), hashlib.sha256(data).hexdigest())
    server.kill(sandbox)


def test_outputs_cannot_make_more_record_than_their_disk_limit(server):
    def link(count):
        code = f"import os\nos.mkdir('out')\nopen('f', 'w')\nfor i in range({count}): os.link('f', f'out/{{i:0250}}')"
        return server.run(code=code, language="python", outputs=["out"], limits={"disk": "8M"})

    few, many = link(100), link(10000)

    assert (few["exit_code"], len(few["outputs"])) == (0, 100)
    assert many["exit_code"] == 125 and "too many files for the disk limit" in many["reason"]
    assert len(server.events(sandbox=many["sandbox_id"], event="file")) < 7000
