"""When the command line sends a request again."""

import os
import socket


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
