"""Which Firecracker will do. Scripts that only tell their release stand in; tests/kvm runs the real one."""

import json

import pytest


def install(folder, name, greeting, mode=0o755):
    (folder / name).write_text(f"#!/bin/sh\necho '{greeting}'\n")
    (folder / name).chmod(mode)


def finding(make_server, **engines):
    report = json.loads(make_server({"engines": engines}, start=False).cli("doctor", "--json").stdout)
    return next(each for each in report["checks"] if each["name"] == "Firecracker")


@pytest.mark.parametrize(
    ("program", "jailer", "mode", "fault"),
    [
        ("Firecracker v1.16.1", "Jailer v1.16.1", 0o755, None),
        ("Firecracker v1.9.1", "Jailer v1.9.1", 0o755, "release 1.9.1, which is too old"),
        ("Firecracker v1.16.1", None, 0o755, "no jailer beside it"),
        ("Firecracker v1.16.1", "Jailer v1.15.0", 0o755, "not the jailer of release 1.16.1"),
        ("Firecracker v1.16.1", "Jailer v1.16.1", 0o777, "can be changed by others than root"),
        ("QEMU 7.2", "Jailer v1.16.1", 0o755, "does not say that it is Firecracker"),
    ],
)
def test_doctor_says_what_is_wrong_with_a_firecracker(make_server, tmp_path, program, jailer, mode, fault):
    install(tmp_path, "firecracker", program)
    if jailer:
        install(tmp_path, "jailer", jailer, mode)
    found = finding(make_server, firecracker=str(tmp_path / "firecracker"))

    assert (fault or "release 1.16.1; it runs the microVMs") in found["found"]
    assert found["ok"] == (fault is None)


def test_firecracker_is_optional_unless_it_is_configured(make_server):
    unused = finding(make_server, qemu="/usr/bin/qemu-system-x86_64")
    absent = finding(make_server, firecracker="/absent/firecracker")

    assert unused["ok"] and "QEMU runs the microVMs" in unused["found"]
    assert not absent["ok"] and "no /absent/firecracker" in absent["found"]
