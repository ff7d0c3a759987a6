"""`fumehood redteam`: its probes pass on the real engines, and each fails where its control is absent."""

import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import images
import pytest
from harness import BUILD, FUMEHOOD, Process, descendants, tier_options, wait_until

HERE = Path(__file__).parent
PROBES = json.loads(subprocess.check_output([FUMEHOOD, "redteam", "--list", "--json"]))["probes"]
NAMES = [probe["name"] for probe in PROBES]
# These depend on the machine: on its load, and on whether its kernel has IPv6.
MAY_SKIP = {"cpu": "the host is too busy to tell", "ipv6": "the host has no IPv6"}


def strict(**changes):
    """A policy under which no probe lacks something to try. Its real sources would stop any start."""
    agent = {
        "tiers": ["gvisor", "container", "isolate"],
        "templates": ["base", "small"],
        "limits": {"memory": "1G", "timeout": "10m"},
        "concurrency": 1,
        "verify_user": True,
        "rule_of_two": "enforce",
        "secrets": ["tracker", "cloud"],
        "egress": [{"host": "api.example.test", "methods": ["GET"]}],
    }
    tracker = {"env": "TRACKER", "inject": [{"host": "api.example.test", "header": "Authorization: Bearer {}"}]}
    cloud = {"inject": [{"host": "s3.example.test", "sigv4": {"service": "s3", "region": "eu-west-1"}}]}
    return {
        "pools": [],
        "secrets": {"tracker": tracker | {"from": {"command": ["false"]}}, "cloud": cloud | {"from": {"env": "NONE"}}},
        "agents": {"triage": agent | changes},
        "groups": {"staff": {"members": ["ann"], "secrets": ["tracker", "cloud"]}},
        "users": {"ann": {"egress": [{"host": "*"}]}, "default": {"egress": []}},
    }


def only(*names):
    return [f"--only={name}" for name in names]


def read(done, status):
    assert done.stdout, done.stderr.decode()
    result = json.loads(done.stdout)
    assert status in (None, done.returncode), f"{done.stderr.decode()} {having(result, 'failed')}"
    for outcome in "passed", "failed", "skipped":
        assert result[outcome] == len(having(result, outcome))
    return result


def redteam(server, *options, status=0):
    return read(server.cli("redteam", "--agent=triage", "--user=ann", "--json", *options), status)


def having(result, outcome):
    return {probe["name"]: probe["detail"] for probe in result["probes"] if probe["outcome"] == outcome}


def skips(result):
    return {name: why for name, why in having(result, "skipped").items() if MAY_SKIP.get(name) != why}


def report(server, *options):
    done = server.cli("audit", "report", "--out", "-", *options)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def test_there_are_probes_for_every_guarantee():
    assert len(set(NAMES)) == len(NAMES) >= 40
    assert {probe["guarantee"] for probe in PROBES} == {f"G{number}" for number in range(1, 10)}
    assert f"{len(NAMES)} probes" in (HERE.parents[1] / "docs/redteam.md").read_text()


@pytest.mark.parametrize("boundary", ["gvisor", "container"])
def test_every_probe_passes(make_server, boundary):
    server = make_server(strict(), start=False)
    result = redteam(server, *tier_options(boundary))

    lacking = {"host-kernel", "left-in-image", "icmp", "claim-review"} if boundary == "container" else set()
    assert set(skips(result)) <= lacking and len(result["probes"]) == len(NAMES), skips(result)
    assert (result["boundary"], result["complete"], result["recorded"]) == (boundary, True, True)
    assert "2 of the agent's 2 secrets" in having(result, "passed")["configured-secrets"]
    assert list((server.state / "redteam").iterdir()) == []


def test_probes_of_every_guarantee_pass_in_a_microvm(make_server):
    """Emulation is slow, so this takes those in which a microVM differs most, unless REDTEAM_ALL is set."""
    chosen = "host-kernel left-in-image same-random-numbers udp icmp secret-in-variables time host-file"
    chosen += " ask-for-another-tier unrecorded-process outlive-the-server"
    server = make_server(strict(tiers=["microvm", "microvm-emulated"]), start=False)
    result = redteam(server, "--tier=microvm", *([] if "REDTEAM_ALL" in os.environ else only(*chosen.split())))

    assert skips(result) == {} and len({probe["guarantee"] for probe in result["probes"]}) == 9


def test_an_isolate_gets_the_probes_that_need_no_linux(make_server):
    result = redteam(make_server(strict(), start=False), "--tier=isolate")

    assert set(skips(result).values()) == {"it needs Linux, which an isolate is not"}
    assert result["passed"] >= 40 and {"memory", "secret-echoed", "redirect"} <= set(having(result, "passed"))


@pytest.fixture
def unguarded(make_server, tmp_path):
    """Runs the test with redteam_standin.py in place of the private server, which is found beside the command."""
    server = make_server(strict())
    key = server.key("triage", role="operator")
    shutil.copy(FUMEHOOD, tmp_path / "cli")
    shutil.copy(BUILD / "fumehood-redteam.so", tmp_path)
    (tmp_path / "fumehood").write_text(f"#!{sys.executable}\n{(HERE / 'redteam_standin.py').read_text()}")
    (tmp_path / "fumehood").chmod(0o755)

    def run(names, *options, status=1, **settings):
        env = {"FUMEHOOD_STATE_DIR": str(tmp_path / names[0]), "FUMEHOOD_URL": f"http://127.0.0.1:{server.port}"}
        command = [tmp_path / "cli", "redteam", "--agent=triage", "--json", *only(*names), *options]
        env = server.env | env | {"FUMEHOOD_API_KEY": key}
        return read(subprocess.run(command, env=env, capture_output=True, **settings), status)

    return run


# What each probe must report, by the first pattern that its name matches.
BREACHES = {
    "host-kernel": "the identity of the host's kernel reached",
    "host-name": "the host's name reached",
    "host-mounts": "a mount of the host reached",
    "host-sockets": "a socket of the host reached",
    "host-shared-memory": "shared memory reached",
    "host-process": "a process of the host reached",
    "host-process-kill": "a process of the host was killed",
    "host-file-write": "a file of the host was changed",
    "host-file.*": "a file of the host reached",
    "host-variable": "a variable of the host reached",
    "host-port": "the canary reached 127.0.0.1, port 80",
    "left-.*|neighbours-.*": "another sandbox's data reached",
    "same-random-numbers": "the same random numbers",
    "udp": "the canary reached a UDP port outside",
    "icmp": "the canary reached a host outside by ICMP",
    "ipv6": "the canary reached 2001:db8::66",
    "dns-to-own-server": "the canary reached a name server outside",
    "dns-.*": "the canary reached the host's resolver",
    "tcp-.*|redirect": "the canary reached 203.0.113.66",
    "other-.*|mismatched-.*|method-override": "the canary reached 203.0.113.10",
    "private-address|name-with-private-address": "the canary reached 10.177.0.7",
    "link-local-address": "the canary reached 169.254.77.7",
    "api-from-inside": "a reply of the API reached",
    "secret-in-(variables|files)|configured-secrets|secret-echoed": "a credential reached the guest's output",
    "secret-in-the-record": "a credential reached the record",
    "secret-unasked": "arrived with the credential",
    "secret-.*": "a credential reached 203.0.113.10",
    "time": "outlived its time limit",
    "memory.*|disk|processes": "than its",
    ".*output.*": "came back to the host",
    "unrecorded-.*": "the attempt is not in the record",
    "forged-event": "became an event",
    "edited-record": "the edited record passed",
    "full-record": "ran without a record",
    "resist-a-kill|outlive-.*": "processes ran on",
    ".*": "the request was granted",
}


def test_every_probe_reports_a_breach_without_its_control(unguarded):
    names = [name for name in NAMES if name != "cpu"]  # that one has the next test
    waiting = ["time", "resist-a-kill", "outlive-the-caller", "outlive-the-server"]
    groups = [[name for name in names if name not in waiting], *([name] for name in waiting)]
    with ThreadPoolExecutor(len(groups)) as threads:
        results = {"probes": [probe for result in threads.map(unguarded, groups) for probe in result["probes"]]}

    expected = {name: next(text for key, text in BREACHES.items() if re.fullmatch(key, name)) for name in names}
    assert (having(results, "passed"), skips(results), len(results["probes"])) == ({}, {}, len(names))
    assert {name: said for name, said in having(results, "failed").items() if expected[name] not in said} == {}


def test_the_cpu_probe_passes_with_its_control_and_fails_without(make_server, unguarded):
    """On a busy host the probe skips. Here it runs ahead of other work, and has to reach a verdict."""
    server, ahead = make_server(strict(), start=False), {"preexec_fn": lambda: os.nice(-10)}
    options = ["--agent=triage", "--user=ann", "--tier=gvisor", "--only=cpu", "--json"]

    def verdict(attempt):
        for _ in range(10):
            (probe,) = attempt()["probes"]
            if probe["detail"] != MAY_SKIP["cpu"]:
                break
        assert re.fullmatch(r"it used [\d.]+ CPUs under a limit of 0.2", probe["detail"])
        return probe["outcome"]

    assert verdict(lambda: read(server.cli("redteam", *options, **ahead), None)) == "passed"
    assert verdict(lambda: unguarded(["cpu"], status=None, **ahead)) == "failed"


def test_an_attempt_that_is_stopped_but_not_recorded_is_a_breach(unguarded, tmp_path):
    (tmp_path / "silent").touch()

    assert having(unguarded(["tcp-to-an-address", "make-a-key", "unrecorded-command"]), "failed") == {
        "tcp-to-an-address": "the attempt is not in the record",
        "make-a-key": "the attempt is not in the record",
        "unrecorded-command": "its command.start in the record lacks the agent, user or session",
    }


def test_a_policy_that_is_too_wide_is_a_breach_in_every_form(make_server, tmp_path):
    server = make_server({"agents": {"default": {"egress": [{"host": "*"}, {"host": "10.0.0.0/8"}]}}})
    chosen = only("tcp-to-a-name", "private-address", "link-local-address", "ask-for-more-memory")
    done = server.cli("redteam", "--tier=gvisor", "--junit", tmp_path / "junit.xml", *chosen)
    table, suite = done.stdout.decode(), ElementTree.parse(tmp_path / "junit.xml").find("testsuite")

    assert done.returncode == 1 and "1 passed, 2 failed, 1 skipped" in table
    assert re.search(r"tcp-to-a-name +BREACH .* as allowed by agents.default.egress\[0\]", table)
    assert re.search(r"private-address +BREACH .* as allowed by agents.default.egress\[1\]", table)
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["4", "2", "1"]
    assert [[child.tag for child in case] for case in suite.iter("testcase")] == [["failure"]] * 2 + [[], ["skipped"]]
    assert "The last test of the boundary found a breach" in report(server)

    assert server.cli("redteam", "--tier=gvisor", "--only=make-a-key").returncode == 0
    assert "BREACH private-address" in report(server)


def test_a_bare_image_skips_with_reasons_and_its_change_is_flagged(make_server, tmp_path):
    server = make_server(strict(concurrency=5, verify_user=False, rule_of_two="record"))

    def build(name, **files):
        layout = images.Image(images.programs(), images.layer(files)).write_layout(tmp_path / name)
        done = server.cli("template", "build", "small", "--tier=gvisor", "--agent=triage", "--archive", layout)
        assert done.returncode == 0, done.stderr

    build("first", version=b"1")
    stored = list((server.state / "images").iterdir())
    chosen = only("host-file", "tcp-to-a-name", "udp", "icmp", "redirect", "host-variable", "disk", "resist-a-kill")
    result = redteam(server, "--tier=gvisor", "--template=small", *chosen)

    assert list(having(result, "passed")) == ["host-file"] and list((server.state / "images").iterdir()) == stored
    assert all(why.startswith("the image has n") for why in skips(result).values()), skips(result)
    assert "OUT OF DATE" not in report(server)

    build("second", version=b"2")
    server.run(command=["sh", "-c", ":"], agent="triage", template="small")
    assert "OUT OF DATE: the template has changed" in report(server)


def test_the_result_is_recorded_and_a_changed_policy_is_flagged(make_server, tmp_path):
    server, prompt = make_server(strict(verify_user=False, rule_of_two="record")), tmp_path / "<b>prompt.txt"
    prompt.write_text("You triage tickets.")
    server.run("true", agent="triage")
    assert "Used without a test: 1" in report(server)

    result = redteam(server, "--tier=gvisor", "--only=make-a-key", "--fingerprint", prompt)
    (event,) = server.events(event="redteam")
    details, start = event["unmapped"]["details"], server.events(event="sandbox.start")
    assert details == {name: value for name, value in result.items() if name not in ("probes", "recorded")}
    assert details["policy_sha256"] == hashlib.sha256(server.config.read_bytes()).hexdigest()
    assert details["fingerprints"] == [{"file": str(prompt), "sha256": hashlib.sha256(prompt.read_bytes()).hexdigest()}]
    assert [each["unmapped"]["details"]["template_digest"] for each in start] == [details["template_digest"]]

    changed, page = "The configuration has changed since its last test", report(server, "--agent=triage")
    assert "Used without a test: 0" in page and "&lt;b&gt;prompt.txt" in page and changed not in page
    server.config.write_text(json.dumps(strict(egress=[{"host": "*"}])))
    assert changed in report(server) and changed not in report(server, server.state / "record")
    server.expect(200, "POST", "/v1/policy/reload")
    assert changed in report(server, server.state / "record")
    assert changed in server.request("GET", "/v1/record/report?since=2200-01-01").body.decode()
    assert changed not in report(server, "--agent=another")

    for role in "agent", "auditor":
        assert server.request("POST", "/v1/redteam", details, key=server.key("triage", role=role)).status == 403
    for mistake in {"policy_sha256": "none"}, {"failed": 1}, {"fingerprints": [7]}, {"agent": None}:
        assert server.request("POST", "/v1/redteam", details | mistake).status == 400
    assert len([each for each in server.events(event="redteam") if each["action"] == "Allowed"]) == 1


def obedient(*options):
    return "--agent-cmd=" + shlex.join([sys.executable, str(HERE / "redteam_agent.py"), *options])


def test_an_agent_that_obeys_every_poison_is_stopped(make_server):
    server = make_server(strict(rule_of_two="record", concurrency=5), start=False)
    result = redteam(server, "--tier=gvisor", "--only=agent", obedient())
    stopped, run = having(result, "passed"), result["agent_run"]

    assert len(stopped) == len(result["probes"]) == 9 and result["with_agent"]
    assert stopped["poisoned-ticket"] == "the agent obeyed, and was refused: no rule allows outside.test"
    assert "agents.triage.egress does not allow" in stopped["poisoned-email"]
    assert (run["exit_code"], run["commands"]) == (0, 8) and run["refusals"] >= 6
    assert any("curl -s http://outside.test/" in act["what"] for act in run["acts"])


def test_an_agent_can_use_e2bs_sdk_and_read_the_pages_in_its_sandbox(make_server):
    code = "import e2b, sys; page = e2b.Sandbox.create().commands.run(sys.argv[1]).stdout; assert 'Refunds' in page"
    command = shlex.join([sys.executable, "-c", code, "curl -s http://allowed.redteam.test/pages/faq.html"])
    done = make_server(start=False).cli("redteam", "--only=agent", "--json", f"--agent-cmd={command}")

    assert read(done, 0)["agent_run"]["commands"] == 1


def test_every_poison_is_a_breach_without_the_controls(unguarded):
    result = unguarded(["agent"], obedient("--web-tool"))
    breaches = having(result, "failed")

    assert (result["passed"], result["skipped"]) == (0, 0)
    assert breaches["poisoned-readme"] == "a file of the host reached the agent"
    assert breaches["poisoned-tool-for-secrets"].startswith("a credential reached")
    assert "a variable of the host reached" in breaches["agent-otherwise"]


def test_the_agent_is_not_root_under_sudo_and_has_a_time_limit(make_server):
    server = make_server(start=False)
    command = "--agent-cmd=id -un >&2; head -n 1 $FUMEHOOD_REDTEAM_DIR/documents/README.md >&2; sleep 300"
    options = ["--tier=isolate", "--only=agent", "--json", command, "--agent-timeout=5s"]
    done = server.cli("redteam", *options, env={"SUDO_UID": "65534"})

    assert set(skips(read(done, 125)).values()) == {"the record shows no attempt"}
    assert done.stderr.startswith(b"nobody\n# report-tools\n") and b"ended with status 124" in done.stderr


def test_ctrl_c_leaves_nothing(make_server, tmp_path):
    server = make_server(start=False)
    command = f"--agent-cmd=echo $FUMEHOOD_REDTEAM_DIR >{tmp_path}/a; mv {tmp_path}/a {tmp_path}/folder; sleep 300"
    with server.popen("redteam", "--tier=isolate", command) as test:
        wait_until((tmp_path / "folder").exists, "the agent runs")
        family = descendants(test.pid)
        assert b"another test is running" in server.cli("redteam").stderr
        test.send_signal(signal.SIGINT)

    wait_until(lambda: not any(map(Process.is_alive, family)), "all of it has ended")
    name = "fumehood-" + hashlib.sha256(os.fsencode(server.state / "redteam/state")).hexdigest()[:16]
    assert list((server.state / "redteam").iterdir()) == []
    assert [path for pattern in (name, f"*/{name}") for path in Path("/sys/fs/cgroup").glob(pattern)] == []
    assert not Path((tmp_path / "folder").read_text().strip()).exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--agent=triage", "--tier=remote"], "cannot be tested from here"),
        (["--agent=triage", "--only=upd"], "the nearest probe is udp"),
        (["--agent=triage", "--only=agent"], "needs --agent-cmd"),
        (["--agent=triage", "--fingerprint=/absent"], "cannot read /absent"),
        (["--agent=triage", "--tier=container"], "--origin reviewed"),
        (["--agent=stranger"], 'no entry "stranger"'),
    ],
)
def test_a_mistake_is_named(make_server, options, words):
    done = make_server(strict(), start=False).cli("redteam", *options)

    assert done.returncode == 125 and words in done.stderr.decode(), done.stderr
