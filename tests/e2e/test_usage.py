"""Times are compared with the test's own clock, in bounds that hold however slow the host is."""

import csv
import io
import json
import os
import signal
import sqlite3
import time
from contextlib import closing
from urllib.parse import urlencode

import pytest
from harness import Server, wait_until
from upstream.gated import output

SPIN = "import time\nwhile time.process_time() < 1: pass"
ROUNDING = 0.01


def total(server, key=None, **query):
    return server.expect(200, "GET", f"/v1/usage?{urlencode(query)}", key=key)["total"]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    made = Server(tmp_path_factory.mktemp("usage")).start()
    yield made
    made.stop()


def test_a_run_is_counted_and_stops_counting(server, tier):
    session, began = f"usage-{tier}", time.monotonic()
    server.run(command=["python3", "-c", SPIN], tier=tier, session=session)
    wait_until(lambda: "sandbox.end" in str(server.events(session=session)), "its books are closed")

    used = total(server, session=session)
    # A guest's own clock also counts time in which the host ran something else.
    least_cpu = 1 if tier == "container" else 0.02
    assert least_cpu <= used["cpu_seconds"] <= used["running_seconds"] * os.cpu_count()
    assert 0.9 <= used["running_seconds"] <= time.monotonic() - began
    assert used["reserved_memory_gib_seconds"] == pytest.approx(used["running_seconds"] / 2, abs=ROUNDING)
    assert used["memory_gib_seconds"] > 0
    assert total(server, session=session) == used


def test_isolate_calls_are_counted(own):
    for session in ("calls", "calls", None):
        body = {"tier": "isolate", "language": "js", "code": "1", "agent": "caller", "session": session}
        own.expect(200, "POST", "/v1/run", body)
    rows = own.expect(200, "GET", "/v1/usage?by=session&agent=caller")["usage"]
    assert [(row["session"], row["calls"]) for row in rows] == [(None, 1), ("calls", 2)]
    assert 0 < rows[1]["cpu_seconds"] <= rows[1]["running_seconds"]


def test_memory_is_what_is_used_not_the_limit(own):
    box = own.create(tier="container", session="memory", limits={"memory": "2G"})
    own.run_in(box, "head -c 256M /dev/zero > /dev/shm/held")
    before = total(own, session="memory")
    after = wait_until(
        lambda: (now := total(own, session="memory"))["running_seconds"] > before["running_seconds"] + 0.2 and now,
        "a live sandbox's time grows",
    )
    own.kill(box)
    grown = {name: after[name] - before[name] for name in after}
    assert grown["memory_gib_seconds"] / grown["running_seconds"] == pytest.approx(0.25, abs=0.03)


def test_each_state_has_its_own_time_and_price(own, tmp_path):
    began = time.monotonic()
    box = own.create(session="states", standby_after=1, limits={"cpus": 2})
    wait_until(lambda: total(own, session="states")["standby_seconds"] > 0, "it is on standby")
    frozen = total(own, session="states")
    later = wait_until(
        lambda: (now := total(own, session="states"))["standby_seconds"] > frozen["standby_seconds"] + 0.2 and now,
        "standby goes on",
    )
    assert (later["running_seconds"], later["cpu_seconds"]) == (frozen["running_seconds"], frozen["cpu_seconds"])

    own.expect(200, "POST", f"/v1/sandboxes/{box}/pause")
    paused = total(own, session="states")
    own.stop()
    stopped = time.monotonic()
    time.sleep(0.5)
    without_server = time.monotonic() - stopped
    own.start()
    later = total(own, session="states")
    assert later["paused_seconds"] >= paused["paused_seconds"] + without_server
    assert later["storage_gib_seconds"] > paused["storage_gib_seconds"]
    assert (later["running_seconds"], later["standby_seconds"]) == (
        paused["running_seconds"],
        paused["standby_seconds"],
    )

    own.kill(box)
    used = total(own, session="states")
    assert total(own, session="states") == used
    assert used["running_seconds"] + used["standby_seconds"] <= time.monotonic() - began
    assert used["paused_seconds"] <= time.monotonic() - began

    (tmp_path / "prices.yaml").write_text("cpu_second: 10\n")
    priced = json.loads(own.cli("usage", "--session", "states", "--json", "--prices", tmp_path / "prices.yaml").stdout)
    (row,) = priced["usage"]
    assert row["cost"] == pytest.approx(20 * used["running_seconds"], abs=ROUNDING)
    assert row["cost_with_standby"] - row["cost"] == pytest.approx(20 * used["standby_seconds"], abs=ROUNDING)


def test_a_volume_counts_as_storage(own):
    began = time.time()
    own.expect(201, "POST", "/v1/volumes", {"name": "v", "size": "64M", "agent": "keeper"})
    made = time.time()
    time.sleep(0.3)
    least = time.time() - made
    seconds = total(own, agent="keeper")["storage_gib_seconds"] * 16
    assert least - ROUNDING <= seconds <= time.time() - began + ROUNDING


def test_egress_is_the_bytes_sent(internet, gated):
    def swallow(connection):
        assert len(connection.makefile("rb").read(1_000_000)) == 1_000_000
        connection.sendall(b"all\n")

    internet.listen("sink.example.test", 2222, swallow)
    server = gated({"host": "sink.example.test", "ports": [2222]})
    script = "exec 3<>/dev/tcp/sink.example.test/2222; head -c 1000000 /dev/zero >&3; cat <&3"
    assert output(server.run(script)) == "all\n"
    sent = wait_until(lambda: (count := total(server)["egress_bytes"]) >= 1_000_000 and count, "it is counted")
    assert sent < 1_000_100


def test_what_was_written_survives_a_kill_and_is_not_counted_again(make_server):
    server = make_server()
    began = time.monotonic()
    server.create(tier="container")

    def written():
        with closing(sqlite3.connect(f"file:{server.state}/data/fumehood.db?mode=ro", uri=True)) as database:
            return database.execute("SELECT total(running_seconds) FROM usage").fetchone()[0]

    before = wait_until(written, "usage is written unasked")
    family = server.processes()
    os.kill(server.launcher_pid(), signal.SIGKILL)
    server.process.wait(60)
    wait_until(lambda: not any(each.is_alive() for each in family), "all have died")
    lived = time.monotonic() - began
    used = total(server.start())
    assert before - ROUNDING <= used["running_seconds"] <= lived
    assert total(server) == used


def test_time_since_a_resume_does_not_count_as_paused_after_a_crash(make_server):
    server = make_server()
    box = server.create(tier="container")
    began = time.monotonic()
    server.expect(200, "POST", f"/v1/sandboxes/{box}/pause")
    server.expect(200, "POST", f"/v1/sandboxes/{box}/resume")
    paused = time.monotonic() - began
    server.run_in(box, "sleep 2")

    crashed = time.monotonic()
    os.kill(server.named("fumehood-server")[0].pid, signal.SIGKILL)
    server.process.wait(60)
    used = total(server.start())
    assert used["paused_seconds"] <= paused + time.monotonic() - crashed + ROUNDING
    wait_until(lambda: total(server)["paused_seconds"] > used["paused_seconds"], "it counts as paused from here on")


def test_callers_see_what_their_role_allows(own):
    keys = {name: own.key("team", user=name) for name in ("alice", "=1+1")}
    for key in keys.values():
        own.run("true", key=key)
    own.run("true", key=own.key("rival"))

    def seen(key):
        rows = own.expect(200, "GET", "/v1/usage?by=agent,user", key=key)["usage"]
        return [(row["agent"], row["user"]) for row in rows]

    assert seen(keys["alice"]) == [("team", "alice")]
    assert seen(own.key("team")) == [("team", "=1+1"), ("team", "alice")]
    assert {("rival", None), ("team", "alice")} <= set(seen(own.key("x", role="auditor")))
    own.expect(403, "GET", "/v1/usage?agent=rival", key=keys["alice"])
    own.expect(403, "GET", "/v1/usage", key=own.key("x", role="approver"))

    rows = list(
        csv.DictReader(io.StringIO(own.cli("usage", "--csv", "--by", "user", "--agent", "team").stdout.decode()))
    )
    assert [row["user"] for row in rows] == ["'=1+1", "alice"]
    assert all(float(row["running_seconds"]) > 0 for row in rows)
    table = own.cli("usage", "--by", "user", "--agent", "team").stdout.decode().splitlines()
    assert [line.split()[0] for line in table] == ["USER", "=1+1", "alice", "(total)"]

    assert total(own, agent="team", since="2h")["running_seconds"] > 0
    past = own.expect(200, "GET", "/v1/usage?since=2020-01-01T00:30:00Z&until=2020-01-01T01:10:00Z")
    assert (past["usage"], past["since"][11:16], past["until"][11:16]) == ([], "00:00", "02:00")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--by users", 'did you mean "user"'),
        ("--since 01/02/2026", "2026-03-01"),
        ("--since 1h --until 2h", "later than"),
        ("--json --csv", "not both"),
        ("--prices absent.yaml", "cannot read absent.yaml"),
    ],
)
def test_bad_input_names_its_cause(own, arguments, complaint):
    done = own.cli("usage", *arguments.split())
    assert (done.returncode, complaint in done.stderr.decode()) == (125, True), done.stderr
