"""Verifying a million events, and looking up a session as the record grows tenfold: sudo scripts/bench record

The record is made from the events of one real run, repeated with a session and a sandbox for each repeat. It takes
about 1.3 GB under /var/tmp.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from rig import FUMEHOOD, Figure, Server, Target, isolated, options, report, timed, wait_until

EVENTS = int(os.environ.get("EVENTS", 1_000_000))
SEGMENT_SIZE = 64 << 20
SERVER_UID = 1879048192
LOOKUPS_PER_ROUND = 100
FINGERPRINT = b',"fingerprint":{"algorithm_id":3,"serialization_id":1,"value":"%s"}'
SESSION, SANDBOX = b"sessionofthemodelrun", b"sandboxofthemodelrun"


def get(server: Server, path: str) -> bytes:
    server.connection.request("GET", path, headers={"Authorization": f"Bearer {server.auditor_key}"})
    return server.connection.getresponse().read()


def model_events(folder: Path) -> list[bytes]:
    """Each up to its number in the chain."""
    run = {"command": ["cp", "in", "out"], "files": {"in": "dGV4dA=="}, "outputs": ["out"], "session": SESSION.decode()}
    with Server(folder, {"pools": []}) as server:
        sandbox = server.call("POST", "/v1/run", run | {"tier": "gvisor"})["sandbox_id"]
        wait_until(lambda: get(server, "/v1/record?event=sandbox.end"), "the run has ended")
        lines = get(server, f"/v1/record?sandbox={sandbox}").replace(sandbox.encode(), SANDBOX).splitlines()
    return [re.split(rb'"uid":"\w+-\d+","sequence"', line)[0] for line in lines]


def write_record(folder: Path, models: list[bytes], count: int) -> None:
    folder.mkdir(parents=True)
    number, previous, segment = 0, b"", 0
    while number < count:
        segment += 1
        with (folder / f"{segment:08}.jsonl").open("wb") as file:
            os.fchown(file.fileno(), SERVER_UID, SERVER_UID)
            room = SEGMENT_SIZE
            while number < count and room > 1 << 16:
                run, step = divmod(number, len(models))
                number += 1
                line = models[step].replace(SESSION, b"s%019d" % run).replace(SANDBOX, b"b%019d" % run)
                line += b'"uid":"bench-%d","sequence":%d},"attestation_list":[{"chain_uid":"bench"' % (number, number)
                line += previous
                fingerprint = FINGERPRINT % hashlib.sha256(line + b"}]}").hexdigest().encode()
                previous = b',"prev_event":{"uid":"bench-%d"%s}' % (number, fingerprint)
                room -= file.write(line + fingerprint + b"}]}\n")


def verify(record: Path, count: int) -> None:
    if json.loads(subprocess.check_output([FUMEHOOD, "audit", "verify", "--json", record]))["signed_through"] < count:
        sys.exit("the record was not verified to its end")


def peak_memory_kib(record: Path) -> int:
    """Sampled, because the peak that wait4 reports includes that of this process at the fork."""
    peak = 0
    with subprocess.Popen([FUMEHOOD, "audit", "verify", record], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = int(found[1]) if found else peak
    return peak


def look_up(server: Server, run: int, length: int) -> None:
    if get(server, f"/v1/record?session=s{run:019}").count(b"\n") != length:
        sys.exit("a lookup did not return the whole session")


def serve(folder: Path, models: list[bytes], count: int) -> Server:
    """A server with a new key takes over the record that it finds, and signs it."""
    write_record(folder / "state/record", models, count)
    server = Server(folder, {"pools": []})
    wait_until(lambda: b"record_unindexed_events 0\n" in get(server, "/metrics"), "the index is built")
    return server


def main() -> None:
    arguments = options(__doc__, rounds=3)
    names = ["sha256sum", "audit verify", f"lookup among {EVENTS // 10}", f"lookup among {EVENTS}"]
    samples: dict[str, list[float]] = {name: [] for name in names}

    with isolated() as folder:
        models = model_events(folder / "model")
        with serve(folder / "small", models, EVENTS // 10) as small, serve(folder / "large", models, EVENTS) as large:
            count = arguments.rounds * LOOKUPS_PER_ROUND
            for index in range(count):
                for name, server, events in ((names[2], small, EVENTS // 10), (names[3], large, EVENTS)):
                    run = index * (events // len(models)) // count
                    samples[name].append(timed(lambda: look_up(server, run, len(models))))  # noqa: B023

        record = folder / "large/state/record"
        command = ["sha256sum", *sorted(map(str, record.glob("*.jsonl")))]
        for _ in range(arguments.rounds):
            samples["sha256sum"].append(timed(lambda: subprocess.check_output(command)))
            samples["audit verify"].append(timed(lambda: verify(record, EVENTS)))
        memory = [peak_memory_kib(folder / size / "state/record") for size in ("small", "large")]

    growth = Figure("peak memory of audit verify", memory[1] / memory[0], "x that for a tenth of the events", 1.1)
    report(samples, [Target(names[1], names[0], 5), Target(names[3], names[2], 1.2)], arguments.json, [growth])


if __name__ == "__main__":
    main()
