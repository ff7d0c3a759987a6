"""The files that the `cluster` section names, as editors and Windows save them."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import wait_until
from upstream.authority import Authority


class Nomad(BaseHTTPRequestHandler):
    """Keeps each request's token, and allows nothing."""

    def answer(self):
        self.server.tokens.append(self.headers["X-Nomad-Token"])
        self.send_error(403)

    do_GET = do_PUT = answer


@pytest.fixture
def nomad():
    with ThreadingHTTPServer(("127.0.0.1", 0), Nomad) as server:
        server.tokens = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture
def node(make_server, nomad, tmp_path):
    def make(token):
        authority = Authority(tmp_path, "cluster")
        own = str(authority.issue("node1.fumehood"))
        (tmp_path / "token").write_bytes(token)
        cluster = {
            "node": "node1",
            "listen": "127.0.0.1:7391",
            "tls": {"ca": str(authority.file), "cert": own, "key": own},
            "nomad": {
                "address": f"http://127.0.0.1:{nomad.server_port}/",
                "node_id": "id1",
                "token": {"file": str(tmp_path / "token")},
            },
        }
        return make_server({"cluster": cluster}, start=False)

    return make


@pytest.mark.parametrize("saved", [b"token-1", b"\xef\xbb\xbftoken-1\r\n", b"\n token-1 \n\n"])
def test_a_token_is_read_without_what_an_editor_added(node, nomad, saved):
    node(saved).start()
    wait_until(lambda: nomad.tokens, "the node calls Nomad")

    assert set(nomad.tokens) == {"token-1"}


@pytest.mark.parametrize(("saved", "words"), [("token-1".encode("utf-16"), "in UTF-8"), (b"\n", "is empty")])
def test_a_file_without_a_token_stops_the_start(node, nomad, tmp_path, saved, words):
    done = node(saved).cli("serve", "--listen=127.0.0.1:0", timeout=60)

    assert done.returncode != 0 and nomad.tokens == []
    assert f"{tmp_path}/token: " in done.stderr.decode() and words in done.stderr.decode()
