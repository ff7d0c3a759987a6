"""These tests need KVM, cgroup v2 and AppArmor; scripts/test-kvm runs them on an emulated host that has them."""

from pathlib import Path

import pytest
from harness import REPO, Server
from kvm_rig import TIER_OPTIONS, Tier


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    """A server with the default engines."""
    assert Path("/sys/fs/cgroup/cgroup.controllers").exists(), "needs cgroup v2; run scripts/test-kvm"
    server = Server(tmp_path_factory.mktemp("host")).start()
    yield server
    server.discard()


@pytest.fixture
def with_engines(tmp_path):
    """Starts a server whose configuration has these `engines`."""
    made = []

    def start(**engines):
        made.append(Server(tmp_path, {"pools": [], "engines": engines}))
        return made[-1].start()

    yield start
    for server in made:
        server.discard()


@pytest.fixture(scope="session")
def environment(host):
    return host.env


@pytest.fixture(params=TIER_OPTIONS)
def tier(request, environment):
    return Tier(request.param, environment)


@pytest.fixture
def auto(environment):
    return Tier("microvm", environment)


@pytest.fixture
def demo():
    return REPO / "examples/demo"
