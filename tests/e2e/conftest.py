"""The tests run as root, on the real engines, in a network namespace of their own with no uplink."""

import ctypes
import os
import subprocess

import ocsf
import pytest
from harness import FUMEHOOD, TIERS, Server
from node import js  # noqa: F401
from scratch import shared_folder, tidy_after_file  # noqa: F401
from upstream import internet  # noqa: F401
from upstream.gated import gated  # noqa: F401

CLONE_NEWNS = 0x20000
CLONE_NEWNET = 0x40000000


def pytest_addoption(parser):
    parser.addoption("--every-step", action="store_true", help="test_faults.py: the whole matrix, not a selection")
    parser.addoption("--fault-tier", default="gvisor", choices=TIERS, help="test_faults.py: the tier to break")
    parser.addoption("--soak", type=int, default=60, help="test_soak.py, race_check.py: how many sandboxes")


def pytest_configure():
    if os.geteuid() != 0 or not FUMEHOOD.exists():
        raise pytest.UsageError("these tests need root and a build; run: sudo scripts/test")
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET | CLONE_NEWNS) != 0:
        raise pytest.UsageError(f"cannot make namespaces: {os.strerror(ctypes.get_errno())}")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@pytest.fixture(scope="session")
def server(shared_folder):  # noqa: F811
    """Shared by every test that needs no configuration of its own."""
    pools = [{"template": "base", "tier": tier, "size": 1} for tier in TIERS]
    shared = Server(shared_folder, {"pools": pools}).start()
    yield shared
    shared.discard()
    ocsf.assert_record_valid(shared.state / "record")


@pytest.fixture
def make_server(tmp_path_factory):
    """Makes servers for one test: make_server(config, env=...), started unless start=False.

    The configuration is YAML text, or a dict, which gets no pools unless it names some.
    """
    made = []

    def make(config=None, *, env=None, start=True):
        config = config if isinstance(config, str) else {"pools": []} | (config or {})
        made.append(Server(tmp_path_factory.mktemp("server"), config, env))
        return made[-1].start() if start else made[-1]

    yield make
    for each in made:
        each.discard()
    for each in made:
        ocsf.assert_record_valid(each.state / "record")


@pytest.fixture(params=TIERS)
def tier(request):
    return request.param
