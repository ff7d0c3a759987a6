"""What each release stored opens whole."""

import contextlib
import datetime
import http.client
import json

import pytest
from releases import CONFIG, RELEASED, unpack


@pytest.mark.parametrize("release", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_what_a_release_stored_opens_whole(make_server, release):
    server = make_server(CONFIG, start=False)
    unpack(release, server.state)
    keys = json.loads((release / "keys.json").read_text())
    key = keys["active"]
    stored = [json.loads(line) for line in (release / "state/record/00000001.jsonl").read_text().splitlines()]
    day = datetime.datetime.fromtimestamp(stored[0]["time"] / 1000, datetime.timezone.utc).date()
    server.start()

    assert server.request("GET", "/v1/sandboxes", key=keys["revoked"]).status == 401
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as e2b:
        e2b.request("GET", "/secrets", headers={"X-API-Key": key})
        assert b'"name":"sample"' in e2b.getresponse().read()
    assert (
        b"triage" in server.cli("usage", "--since", str(day), "--until", str(day + datetime.timedelta(days=2))).stdout
    )
    assert server.run("echo $RELEASE", template="tools:v1", key=key)["stdout"] == "first\n"

    (paused,) = server.sandboxes(key)
    resumed = server.cli("resume", paused["sandbox_id"], env={"FUMEHOOD_API_KEY": key})
    assert resumed.returncode == 0, resumed.stderr
    files = server.run_in(paused["sandbox_id"], "cat kept.txt /mnt/notes/kept.txt; ls .bashrc", key=key)
    assert files["stdout"] == "on disk\non volume\n"
    server.kill(paused["sandbox_id"])

    assert server.events()[: len(stored)] == stored
    server.stop()
    record = release / "state/record"
    verified = server.cli("audit", "verify", "--key", record / "key.pem", "--checkpoint", record / "checkpoint.json")
    assert verified.returncode == 0, verified.stdout + verified.stderr
