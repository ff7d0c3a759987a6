"""The record as an auditor meets it. tests/unit/test_verify.c has the many ways to tamper with one."""

import base64
import csv
import hashlib
import html.parser
import io
import json
import os
import re
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from http.client import HTTPException

import ocsf
import pytest
from harness import REPO, wait_until

API, OTHER = "api.example.test", "other.example.test"
HOSTILE = "=1+1;@SUM(A1) <img src=x onerror=alert(1)> {{verdict}} \x1b[2J \u202e"


def code(event):
    return event["metadata"]["event_code"]


def audit(server, *arguments, status=0, **options):
    done = server.cli("audit", *arguments, **options)
    assert done.returncode == status, (done.stdout, done.stderr)
    return done.stdout.decode()


def verify(server, *arguments, status=0):
    return json.loads(audit(server, "verify", "--json", *arguments, status=status))


def note(server, name):
    """Makes one event, without a sandbox."""
    return server.request("POST", "/v1/run", {"tier": "container", "command": ["true"], "session": name}).status


def kill_abruptly(server):
    (process,) = server.named("fumehood-server")
    os.kill(process.pid, signal.SIGKILL)
    server.process.wait(60)


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(attributes)

    def handle_data(self, data):
        self.text += data + " "


@pytest.fixture
def busy(gated, internet, tmp_path):
    """A server whose record has one of nearly everything, with hostile text wherever it can go."""
    internet.site(API)
    unlisted = internet.site(OTHER).address
    (tmp_path / "token").write_text("canary-token")
    inject = [{"host": API, "header": "Authorization: Bearer {}"}]
    server = gated({"host": API}, secrets={"tracker": {"from": {"file": str(tmp_path / "token")}, "inject": inject}})
    key = server.key("clerk", user="alice")
    script = f"""curl -s https://{API}/a; curl -sX PURGE https://{API}/b; curl -s https://{OTHER}; curl -s {API}:81
        curl -s {unlisted}; echo > /dev/udp/{unlisted}/9; ln -s /etc/passwd link; cp in "$NAME"; exit 3"""
    fields = {"files": {"in": base64.b64encode(b"text").decode()}, "outputs": ["link", HOSTILE]}
    server.run(script, key=key, session="books", secrets=["tracker"], env={"NAME": HOSTILE}, **fields)

    sandbox = server.create(session="=cmd|x")
    server.run_in(sandbox, code=f"{HOSTILE}\0", language="python")
    server.run_in(sandbox, command=["echo", "x" * 70000])
    server.kill(sandbox)
    assert server.request("POST", "/v1/run", {"command": ["true"], "secrets": ["absent"]}, key=key).status >= 400
    assert server.request("GET", "/v1/record", key="wrong").status == 401
    wait_until(lambda: len(server.events(event="sandbox.end")) == 2, "both have ended")
    return server


def check_schema(server):
    events = server.events()
    ocsf.assert_valid(events)
    wanted = """sandbox.start sandbox.end sandbox.kill key.create key.refuse command.start command.end file.in file.out
        dns.query network.connect network.end http.request http.end"""
    assert {code(each) for each in events} >= set(wanted.split())

    assert ocsf.faults(events[0] | {"invented": 1}) and ocsf.faults(events[0] | {"activity_id": 77})
    assert ocsf.faults({name: value for name, value in events[0].items() if name != "time"})


def check_timeline(server):
    timeline = audit(server, "show")
    assert "-- agent=clerk  user=alice  user_source=key  session=books\n" in timeline
    assert "copied out =1+1" in timeline and not set(timeline) & set("\x1b\0\u202e")

    refused = audit(server, "show", "--refused", "--session", "books").splitlines()[1:]
    assert any(OTHER in line for line in refused) and all(" ! " in line for line in refused)
    assert {code(each) for each in server.events(event="command")} == {"command.start", "command.end"}
    assert server.events(event="comm") == []

    events = server.events()
    middle = events[len(events) // 2]["time"]
    moment = audit(server, "export", "--format", "csv").splitlines()[len(events) // 2 + 1][:24]
    assert server.events(since=moment) == [each for each in events if each["time"] >= middle]
    assert server.events(until=moment) == [each for each in events if each["time"] < middle]
    assert server.events(since="1d") == server.events(since="2020-01-01") == events
    for wrong in ("since=2026", "since=yesterday", "refused=maybe", "since=1h&until=2h", "follow=1&until=1h"):
        assert server.request("GET", f"/v1/record?{wrong}").status == 400


def check_export(server):
    stored = "".join(path.read_text() for path in sorted(server.state.glob("record/*.jsonl")))
    assert audit(server, "export") == stored

    text = audit(server, "export", "--format", "csv")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [int(row["sequence"]) for row in rows] == list(range(1, stored.count("\n") + 1))
    assert any(row["path"].startswith("'=1+1;'@SUM") and row["user"] == "alice" for row in rows)
    assert any(row["session"] == "'=cmd|x" for row in rows)
    for delimiter in ",;":
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if re.match(r"\s*[=+@-]", cell) or "\x1b" in cell]


def check_report(server, tmp_path):
    path = tmp_path / audit(server, "report", cwd=tmp_path).strip()
    page = Page(path.read_text())
    assert path.stat().st_mode & 0o777 == 0o600
    assert not page.tags & {"img", "script", "link", "iframe", "object"}
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert page.text.count("passed verification") == 1 and "canary-token" not in page.text
    assert not set(page.text) & set("\x1b\0\u202e") and set(re.findall("{{.*?}}", page.text)) == {"{{verdict}}"}
    for evidence in ("gvisor", "user (by key) alice", OTHER, "with credential tracker", "<img src=x", "status 3"):
        assert evidence in page.text
    assert hashlib.sha256(b"text").hexdigest() in page.text and "does not certify compliance" in page.text
    assert API in page.text.split("What was granted")[1].split("Attempts that were refused")[0]
    assert "wrote /home/user/=1+1" in page.text.split("Steps inside the sandboxes")[1]
    assert "Sandboxes started:  2" in page.text and "Commands:  3" in page.text

    remote = {"FUMEHOOD_URL": f"http://127.0.0.1:{server.port}", "FUMEHOOD_API_KEY": server.key("a", role="auditor")}
    narrow = Page(audit(server, "report", "--session", "books", "--out", "-", env=remote)).text
    assert "Sandboxes started:  1" in narrow and "=cmd|x" not in narrow and "=cmd|x" in page.text

    copy = shutil.copytree(server.state / "record", tmp_path / "copy")
    (segment,) = copy.glob("*.jsonl")
    segment.write_text(segment.read_text().replace("exit 3", "exit 0"))
    broken = Page(audit(server, "report", copy, "--out", "-", status=1)).text
    assert "FAILED verification" in broken and "edited:" in broken and "passed verification" not in broken


def test_events_are_valid_and_guest_text_stays_text_in_every_view(busy, tmp_path):
    check_schema(busy)
    check_timeline(busy)
    check_export(busy)
    check_report(busy, tmp_path)


def test_a_copy_verifies_offline_and_a_kept_checkpoint_finds_a_rollback(make_server, tmp_path):
    server = make_server()
    record, key, checkpoint = server.state / "record", tmp_path / "key.pem", tmp_path / "checkpoint.json"
    key.write_text(audit(server, "key"))
    note(server, "early")
    audit(server, "checkpoint")
    older = shutil.copytree(record, tmp_path / "older")
    note(server, "late")
    checkpoint.write_text(audit(server, "checkpoint"))
    agent = server.key("agent")
    for route in ("/v1/record/key", "/v1/record/checkpoint", "/v1/record/report", "/metrics"):
        assert server.request("GET", route, key=agent).status == 403
        assert server.request("GET", route, tcp=True).status == 401
    server.stop()

    whole = verify(server, record, "--key", key, "--checkpoint", checkpoint)
    assert whole["events"] == whole["signed_through"] > 2 and not server.launcher_pid()
    assert whole["key_sha256"] == hashlib.sha256(key.read_bytes()).hexdigest()
    assert "would not show" in audit(server, "verify", older, "--key", key)
    assert "cut: the checkpoint kept elsewhere vouches for event 2" in audit(
        server, "verify", older, "--key", key, "--checkpoint", checkpoint, status=1
    )
    assert b"PRIVATE" not in b"".join(each.read_bytes() for each in record.iterdir())
    for wrong in ([tmp_path / "absent"], [server.state], ["--key", checkpoint], [record, record]):
        audit(server, "verify", *wrong, status=125)

    recipe = re.search(r"```sh\n([^`]*pkeyutl[^`]*)```", (REPO / "docs/record.md").read_text())[1]
    assert subprocess.run(["bash", "-ec", recipe], cwd=tmp_path).returncode == 0
    checkpoint.write_text(checkpoint.read_text().replace('"sequence":2', '"sequence":1'))
    assert subprocess.run(["bash", "-ec", recipe], cwd=tmp_path).returncode != 0


def test_kill_9_loses_no_acknowledged_event(make_server):
    server, acknowledged = make_server(), []

    def keep_asking(name):
        with suppress(OSError, HTTPException):
            for number in range(100000):
                if note(server, f"{name}-{number}") == 403:
                    acknowledged.append(f"{name}-{number}")

    threads = [threading.Thread(target=keep_asking, args=(name,)) for name in "abc"]
    for each in threads:
        each.start()
    wait_until(lambda: len(acknowledged) > 300, "events are streaming in")
    kill_abruptly(server)
    for each in threads:
        each.join()

    with max(server.state.glob("record/*.jsonl")).open("a") as segment:
        segment.write('{"class_uid":60')
    crashed = verify(server)
    assert crashed["torn_bytes"] >= 15 and any("no sign of tampering" in each for each in crashed["notes"])

    events = server.start().events()
    assert {each["actor"].get("session", {}).get("uid") for each in events} >= set(acknowledged)
    assert [code(each) for each in events[-2:]] == ["record.recover", "record.resume"]
    ocsf.assert_valid(events[-2:])
    assert verify(server)["signed_through"] == len(events)


def test_follow_prints_events_as_they_happen(make_server):
    server = make_server({"record": {"sync": True}})
    note(server, "watched")
    with server.popen("audit", "show", "--follow", "--json", "--session", "watched") as follower:
        assert json.loads(follower.stdout.readline())["metadata"]["sequence"] == 1
        note(server, "other")
        note(server, "watched")
        assert json.loads(follower.stdout.readline())["metadata"]["sequence"] == 3
        server.stop()
        assert follower.wait(60) == 125 and b"the server stopped" in follower.stderr.read()


def test_a_revoked_key_stops_following(make_server):
    server = make_server()
    key = server.expect(201, "POST", "/v1/keys", {"agent": "siem", "role": "auditor"})
    server.env["FUMEHOOD_API_KEY"] = key["key"]
    with server.popen("audit", "show", "--follow", "--json") as follower:
        assert code(json.loads(follower.stdout.readline())) == "key.create"
        assert server.request("DELETE", f"/v1/keys/{key['id']}").status < 300
        note(server, "afterwards")
        assert follower.wait(60) == 125 and b"afterwards" not in follower.stdout.read()


def test_old_segments_are_pruned_and_the_rest_verifies(make_server):
    server = make_server({"record": {"retention": "1s"}})
    note(server, "old")
    wait_until(lambda: note(server, "new") and not (server.state / "record/00000001.jsonl").exists(), "it is pruned")
    server.stop()

    result = verify(server)
    assert result["first"] > 1 and "were pruned" in result["notes"][0]
    events = [json.loads(line) for path in server.state.glob("record/*.jsonl") for line in path.open()]
    ocsf.assert_valid([each for each in events if code(each) == "record.prune"])
    assert "old" not in {each["actor"].get("session", {}).get("uid") for each in events}


def test_a_filling_disk_warns(make_server):
    server = make_server(start=False)
    record = server.state / "record"
    record.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "small", record], check=True)
    try:
        assert server.start().run("true")["warnings"] == []
        (record / "filler").write_bytes(bytes(shutil.disk_usage(record).free - (1 << 20)))
        (warning,) = server.run("true")["warnings"]
        assert "the record's disk has only" in warning
        assert b"fumehood_record_low_space 1\n" in server.request("GET", "/metrics").body
        wait_until(lambda: "the record's disk has only" in server.log.read_text(), "it is logged")
    finally:
        server.stop()
        subprocess.run(["umount", record], check=True)
