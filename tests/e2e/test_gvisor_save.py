"""What the keeper does for gVisor's sake when it saves or freezes it, and for which releases."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import CACHE, Server, wait_until
from lasting import act, count, operations, saved, sh, start_counter

# As runsc, but it claims another release, and notes each use of its command for checkpoints, which a test can stall.
RENAMED_RUNSC = """
#include <stdio.h>
#include <string.h>
#include <unistd.h>
int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        return puts("runsc version release-" RELEASE ".0") < 0;
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "checkpoint") == 0)
            for (fclose(fopen(MARK, "w")); access(MARK ".stall", F_OK) == 0;)
                usleep(10000);
    return execv(RUNSC, argv);
}
"""
# gVisor's refusal names the file, so at this depth it does not fit into a socket's buffer.
HOLD_A_REMOVED_FILE = """
import os, sys, time
os.chdir("/data")
for _ in range(int(sys.argv[1])):
    os.mkdir("d" * 250)
    os.chdir("d" * 250)
held = open("file", "w")
os.unlink("file")
print(os.getpid(), flush=True)
time.sleep(600)
"""
DEEP = 1200
# Asks for seccomp's notifications as later releases do, and then for real. Its kernel never starts.
PROBING_RUNSC = """
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(void)
{
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    struct sock_fprog program = {1, &allow};
    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, NULL);
    int probe = errno;
    long listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
    fprintf(stderr, "probe %d, listener %d", probe, listener >= 0);
    return 1;
}
"""
KNOWN, UNSOUND, UNKNOWN = "20240729", "20260112", "20990101"
KNOCK_AT_INIT = ": </dev/tcp/10.0.2.15/49982"
TIMED_OUT = 124
RACES = 60
BULK = 300 << 20
# Its filter drops init's answer, so the guest waits for the rest of the handshake.
OPEN_HALFWAY = """
import ctypes, socket, struct, time
SO_ATTACH_FILTER, BPF_RETURN = 26, 6
drop = ctypes.create_string_buffer(struct.pack("HBBI", BPF_RETURN, 0, 0, 0))
attempt = socket.socket()
attempt.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(drop)))
attempt.setblocking(False)
attempt.connect_ex(("10.0.2.15", 49982))
time.sleep(0.1)
"""
# Nobody has that address on the guest's own link.
CALL_NOBODY = """
import os, socket, time
attempts = []
while True:
    attempts.append(socket.socket())
    attempts[-1].setblocking(False)
    attempts[-1].connect_ex(("10.0.2.99", 80))
    if len(attempts) == 1:
        print(os.getpid(), flush=True)
    time.sleep(0.2)
"""


@pytest.fixture(scope="module", params=[KNOWN, UNSOUND, UNKNOWN])
def renamed(request, tmp_path_factory):
    """The server, the release that it is told, and the file that shows that the command was run."""
    folder = tmp_path_factory.mktemp("runsc")
    values = {"RUNSC": CACHE / "engines/runsc/runsc", "RELEASE": request.param, "MARK": folder / "mark"}
    defines = [f'-D{name}="{value}"' for name, value in values.items()]
    subprocess.run(["gcc", *defines, "-xc", "-", "-o", folder / "runsc"], input=RENAMED_RUNSC, text=True, check=True)
    config = {"pools": [], "engines": {"runsc": str(folder / "runsc")}}
    server = Server(tmp_path_factory.mktemp("server"), config).start()
    yield server, request.param, folder / "mark"
    server.discard()


def in_dead_end(server):
    """What runs a command at the host's end of the link of the server's only sandbox."""
    keeper = server.named("fumehood-launch")[-1]
    return ["nsenter", f"--net=/proc/{keeper.pid}/ns/net"]


def test_only_a_release_that_is_not_known_gets_the_command(renamed):
    server, release, mark = renamed
    sandbox = server.create()
    secret = start_counter(server, sandbox)
    for number in (2, 4):
        act(server, sandbox, "checkpoints", status=201)
        assert count(server, sandbox) == (secret, number)
        act(server, sandbox, "pause")
        act(server, sandbox, "resume")
        assert count(server, sandbox) == (secret, number + 1)
    assert mark.exists() == (release != KNOWN)
    server.kill(sandbox)


@pytest.mark.parametrize(("depth", "words"), [(0, "close it first"), (DEEP, "runsc says")])
def test_a_save_that_gvisor_refuses_is_explained_and_the_sandbox_runs_on(renamed, depth, words):
    server, _, _ = renamed
    server.expect(201, "POST", "/v1/volumes", {"name": f"v{depth}", "size": "32M"})
    sandbox = server.create(volumes=[{"name": f"v{depth}", "path": "/data"}])
    secret = start_counter(server, sandbox)
    script = f'{{ setsid python3 -c "$HOLD" {depth} & }} 2>&1 | head -n 1'
    holder = int(sh(server, sandbox, script, env={"HOLD": HOLD_A_REMOVED_FILE}))
    before = saved(server)

    refusal = server.request("POST", f"/v1/sandboxes/{sandbox}/pause")
    assert refusal.status >= 400 and words in refusal.message
    assert count(server, sandbox) == (secret, 2) and saved(server) == before

    sh(server, sandbox, f"kill {holder}; while kill -0 {holder}; do sleep 0.05; done")
    act(server, sandbox, "pause")
    act(server, sandbox, "resume")
    assert count(server, sandbox) == (secret, 3)
    server.kill(sandbox)


@pytest.mark.parametrize("renamed", [UNKNOWN], indirect=True)
def test_a_saved_exec_is_not_recorded_as_killed_when_its_client_leaves_in_mid_save(renamed):
    server, _, mark = renamed
    sandbox, stall = server.create(), mark.with_suffix(".stall")
    mark.unlink(missing_ok=True)
    stall.touch()
    command = ["exec", "--timeout", "5m", sandbox, "--", "sh", "-c", "echo up; exec sleep 999"]
    with ThreadPoolExecutor(1) as pool, server.popen(*command) as client:
        assert client.stdout.readline() == b"up\n"
        pausing = pool.submit(act, server, sandbox, "pause")
        wait_until(mark.exists, "the save has begun")
        client.kill()
        client.wait()
        stall.unlink()
        pausing.result()

    (end,) = wait_until(lambda: operations(server, sandbox, "command.end"), "its end is on the record")
    act(server, sandbox, "resume")
    assert end["status_code"] == "paused" and "sleep" in sh(server, sandbox, "cat /proc/*/comm")
    server.kill(sandbox)


@pytest.mark.parametrize("renamed", [UNSOUND, UNKNOWN], indirect=True)
def test_no_packet_reaches_an_unsound_release_while_it_saves(renamed):
    server, release, mark = renamed
    sandbox, stall = server.create(), mark.with_suffix(".stall")
    inside = in_dead_end(server)

    def knock(seconds):
        return subprocess.run([*inside, "timeout", str(seconds), "bash", "-c", KNOCK_AT_INIT]).returncode

    mark.unlink(missing_ok=True)
    stall.touch()
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(act, server, sandbox, "checkpoints", status=201)
        wait_until(mark.exists, "the save has begun")
        during = knock(2 if release == UNSOUND else 30)
        stall.unlink()
        saving.result()

    assert (during, knock(30)) == (TIMED_OUT if release == UNSOUND else 0, 0)
    server.kill(sandbox)


def test_a_connection_to_init_that_was_given_up_does_not_stop_a_save(make_server):
    server = make_server()
    sandbox = server.create()
    secret = start_counter(server, sandbox)
    for number, (action, status) in enumerate([("checkpoints", 201), ("pause", 200)], 2):
        subprocess.run([*in_dead_end(server), sys.executable, "-c", OPEN_HALFWAY], check=True)
        act(server, sandbox, action, status=status)
        act(server, sandbox, "resume")
        assert count(server, sandbox) == (secret, number)
    server.kill(sandbox)


def test_a_save_while_the_guest_opens_a_connection_is_refused_with_the_cause(make_server):
    server = make_server()
    sandbox = server.create()
    secret = start_counter(server, sandbox)
    caller = int(sh(server, sandbox, '{ setsid python3 -c "$CALL" & } 2>&1 | head -n 1', env={"CALL": CALL_NOBODY}))

    assert "still being opened" in server.request("POST", f"/v1/sandboxes/{sandbox}/pause").message
    sh(server, sandbox, f"kill {caller}; while kill -0 {caller}; do sleep 0.05; done")
    act(server, sandbox, "pause")
    act(server, sandbox, "resume")
    assert count(server, sandbox) == (secret, 2)
    server.kill(sandbox)


def test_a_command_that_starts_along_with_a_checkpoint_runs_once(make_server):
    server = make_server()
    sandbox = server.create()

    def take_checkpoints():
        for number in range(RACES):
            sh(server, sandbox, f"sleep 0.0{number % 3}")
            act(server, sandbox, "checkpoints", {"name": "last"}, status=201)

    def add_lines(saving):
        added = 0
        while not saving.done():
            added += int(sh(server, sandbox, "echo >>lines; echo 1"))
        return added

    with ThreadPoolExecutor(5) as pool:
        saving = pool.submit(take_checkpoints)
        added = sum(pool.map(add_lines, [saving] * 4))
        saving.result()
    assert int(sh(server, sandbox, "wc -l <lines")) == added > 0
    server.kill(sandbox)


def stop_in_mid_save(server, kernel, pausing):
    """Whether it was caught with pages still to write. If not, it goes on."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        while not pausing.done():
            for pages in (server.state / "data/saved").glob("*.new/pages.img"):
                os.kill(kernel, signal.SIGSTOP)
                if pages.stat().st_size < BULK // 2:
                    return True
                os.kill(kernel, signal.SIGCONT)
                return False
    return False


def test_a_kernel_that_dies_in_mid_call_leaves_the_last_pause(make_server):
    server = make_server()
    sandbox = server.create()
    start_counter(server, sandbox)
    sh(server, sandbox, f"head -c {BULK} /dev/urandom >bulk")
    act(server, sandbox, "pause")

    with ThreadPoolExecutor(1) as pool:
        for _ in range(RACES):
            act(server, sandbox, "resume")
            answer_after_last_pause = count(server, sandbox)
            kernel = server.gvisor_kernel().pid
            pausing = pool.submit(server.request, "POST", f"/v1/sandboxes/{sandbox}/pause")
            if stop_in_mid_save(server, kernel, pausing):
                os.kill(kernel, signal.SIGKILL)
                break
            assert pausing.result().status == 200

    assert (pausing.result().status, pausing.result().message) == (409, "the sandbox ended while it was being saved")
    wait_until(lambda: [each["paused_by"] for each in server.sandboxes()] == ["failure"], "it has fallen back")
    assert len(saved(server)) == 1
    act(server, sandbox, "resume")
    assert count(server, sandbox) == answer_after_last_pause


def test_runsc_is_told_that_the_host_has_no_seccomp_notifications(make_server, tmp_path):
    runsc = tmp_path / "runsc"
    subprocess.run(["gcc", "-xc", "-", "-o", runsc], input=PROBING_RUNSC, text=True, check=True)
    assert subprocess.run([runsc], capture_output=True, text=True).stderr == f"probe {errno.EFAULT}, listener 1"

    server = make_server({"engines": {"runsc": str(runsc)}})
    assert f"probe {errno.EINVAL}, listener 1" in server.request("POST", "/v1/sandboxes", {"tier": "gvisor"}).message


def test_init_leaves_nothing_of_proc_to_be_saved(make_server):
    server = make_server()
    sandbox = server.create()

    def has_saved_a_process_folder():
        act(server, sandbox, "pause")
        state = (saved(server)[0] / "checkpoint.img").read_bytes()
        act(server, sandbox, "resume")
        return b"proc.taskInode" in state

    assert not has_saved_a_process_folder()
    sh(server, sandbox, "cat /proc/1/stat")
    assert has_saved_a_process_folder()
    server.kill(sandbox)
