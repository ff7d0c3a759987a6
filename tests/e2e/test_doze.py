"""An idle gVisor's timers may fire late, but never while it is in use."""

from harness import wait_until
from lasting import sh

PROMPT, DOZING, POOLED = 50_000, 40_000_000, 500_000_000


def slack(server):
    return int(server.gvisor_kernel().read("timerslack_ns"))


def test_a_pooled_sandbox_dozes_until_it_is_claimed(make_server):
    server = make_server({"pools": [{"template": "base", "tier": "gvisor", "size": 1}], "capacity": {"sandboxes": 1}})
    wait_until(lambda: server.expect(200, "GET", "/v1/pools")["pools"][0]["ready"], "the pool is full")
    wait_until(lambda: slack(server) == POOLED, "it dozes")

    with server.popen("run", "--tier", "gvisor", "--", "sh", "-c", "echo; read line") as run:
        run.stdout.readline()
        wait_until(lambda: slack(server) == PROMPT, "it is roused")
        run.communicate(b"\n")
    assert run.returncode == 0


def test_a_lasting_sandbox_dozes_until_a_request_or_its_own_work_rouses_it(make_server):
    server = make_server()
    sandbox = server.create(timeout=600)
    wait_until(lambda: slack(server) == DOZING, "it dozes")

    with server.popen("exec", sandbox, "--", "sh", "-c", "echo; read line") as command:
        command.stdout.readline()
        wait_until(lambda: slack(server) == PROMPT, "a request rouses it")
        command.communicate(b"\n")

    sh(server, sandbox, "setsid sh -c 'while :; do sleep 6; timeout 3 yes; done' >/dev/null 2>&1 &")
    wait_until(lambda: slack(server) == DOZING, "it dozes again")
    wait_until(lambda: slack(server) == PROMPT, "its own work rouses it")
