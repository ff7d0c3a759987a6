"""The doctor's view of hosts unlike this one."""

import json
import os
import shutil
import subprocess
import time

import pytest
from harness import CACHE, FUMEHOOD, REPO

CONTROLLERS = ["memory", "cpu", "pids", "cpuacct", "freezer"]
# In a mount namespace of its own, folders stand in for the hierarchies of cgroup v1.
SCRIPT = """mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup || exit
for each; do mkdir $each; touch $each/tasks; done; exec "$0" doctor"""


@pytest.mark.parametrize("missing", [None, "cpuacct", "freezer"])
def test_doctor_names_a_missing_v1_controller(make_server, missing):
    present = [each for each in CONTROLLERS if each != missing]
    command = ["unshare", "--mount", "--propagation", "private", "sh", "-c", SCRIPT, FUMEHOOD, *present]
    done = subprocess.run(command, env=make_server(start=False).env, capture_output=True, text=True, check=False)

    line = next(each for each in done.stdout.splitlines() if "cgroups" in each)
    assert (f"no {missing} controller" if missing else "v1") in line


def check(report, name):
    return next(each for each in json.loads(report)["checks"] if each["name"] == name)


@pytest.mark.parametrize(("days", "stale"), [(1, False), (200, True)])
def test_doctor_flags_what_is_stale(make_server, tmp_path, days, stale):
    runtime = tmp_path / "runc"
    files = [tmp_path / "templates/base-0/template.json", tmp_path / "engines/kernel/version", runtime]
    for path, source in zip(
        files, [CACHE / "templates/base/template.json", CACHE / "engines/kernel/version", "/bin/true"], strict=True
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, path)
        os.utime(path, (time.time() - days * 86400,) * 2)
    (tmp_path / "templates/base").symlink_to("base-0")
    host = make_server(
        {"engines": {"oci_runtime": str(runtime)}}, env={"FUMEHOOD_CACHE_DIR": str(tmp_path)}, start=False
    )

    report = host.cli("doctor", "--json").stdout
    for name, mend in [
        ("base template", "setup --update"),
        ("guest kernel", "setup --update"),
        ("OCI runtime", "newer"),
    ]:
        found = check(report, name)
        assert (found["ok"], found["stale"], mend in (found["advice"] or "")) == (True, stale, stale)
    assert (b"old  guest kernel" in host.cli("doctor").stdout) == stale


@pytest.mark.parametrize(
    ("release", "words"),
    [(20250604, "security fixes"), (20250611, "may spoil"), (20260622, "may spoil"), (20260706, None)],
)
def test_doctor_knows_which_releases_of_gvisor_to_replace(make_server, tmp_path, release, words):
    runsc = tmp_path / "runsc"
    runsc.write_text(f"#!/bin/sh\necho runsc version release-{release}.0\n")
    runsc.chmod(0o755)
    report = make_server({"engines": {"runsc": str(runsc)}}, start=False).cli("doctor", "--json").stdout

    advice = check(report, "gVisor")["advice"]
    assert words in advice if words else advice is None


@pytest.mark.parametrize("hidden", [False, True])
def test_doctor_looks_for_btf(make_server, hidden):
    script = "mount -t tmpfs none /sys/kernel/btf; " * hidden + 'exec "$0" doctor --json'
    command = ["unshare", "--mount", "--propagation", "private", "sh", "-c", script, FUMEHOOD]
    done = subprocess.run(command, env=make_server(start=False).env, capture_output=True, check=False)

    found = check(done.stdout, "host BTF")
    assert (found["ok"], "CONFIG_DEBUG_INFO_BTF" in (found["mend"] or "")) == (not hidden, hidden)


def test_an_update_renews_what_is_made_of_debians_packages_and_keeps_the_old(tmp_path):
    script = """repo=$0; . "$0/scripts/lib/common.sh"; . "$0/scripts/lib/cache.sh"
    ensure() { for each in templates/base engines/kernel engines/wasmtime; do cache_ensure $each key 1 true; done; }
    ensure; cache_mark_outdated; ensure; ensure"""
    subprocess.run(["bash", "-c", script, REPO], env={"FUMEHOOD_CACHE_DIR": str(tmp_path)}, check=True)

    for name, is_renewed in [("templates/base", True), ("engines/kernel", True), ("engines/wasmtime", False)]:
        assert len(list(tmp_path.glob(f"{name}-*"))) == 1 + is_renewed
        assert ((tmp_path / name).resolve() != tmp_path / f"{name}-key") == is_renewed
