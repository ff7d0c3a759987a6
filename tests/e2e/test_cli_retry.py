"""When the command line sends a request again."""

import os
import socket

import pytest


def test_a_change_is_sent_again_only_if_the_server_had_not_read_it(make_server):
    server = make_server(start=False)
    server.state.mkdir(exist_ok=True)
    directory = os.open(server.state, os.O_PATH)  # its path may be too long for an address
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"/proc/self/fd/{directory}/api.sock")
        os.close(directory)
        listener.listen()
        listener.settimeout(120)
        cli = server.popen("key", "create", "--agent", "default")
        try:
            with listener.accept()[0] as unread:
                assert unread.recv(4, socket.MSG_PEEK) == b"POST"
            with listener.accept()[0] as read:
                request = b""
                while not request.endswith(b"}"):
                    assert (more := read.recv(65536))
                    request += more
            # A third attempt would wait for an answer, and then fail in other words.
            complaint = cli.communicate()[1]
        finally:
            cli.kill()
            (server.state / "api.sock").unlink()
    assert cli.returncode == 125 and b"closed; it may have carried the request out" in complaint


@pytest.mark.parametrize("command", [["ps"], ["run", "--", "true"], ["env", "--listen=127.0.0.1:0"]])
def test_a_server_on_demand_that_gives_up_is_quoted(make_server, command):
    done = make_server({"egress": {"extra_ca": "/absent.pem"}}, start=False).cli(*command)

    assert done.returncode == 125 and b"the server did not start: egress.extra_ca" in done.stderr, done.stderr
