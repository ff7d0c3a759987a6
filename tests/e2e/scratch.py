"""Empties the temporary folders of tests that passed.

A run's servers store some 20 GB, pytest keeps three runs, and a server's capacity follows the disk's free space.
"""

import shutil
from pathlib import Path

import pytest

SHARED = "session"  # the prefix of the folder that outlasts a test file


def empty(folder):
    """The folder stays, or pytest would give its name, and with it a state directory's cgroups, to a later test."""
    # Removing through a mount that a test left behind could reach the machine's own files.
    if f" {folder}" not in Path("/proc/thread-self/mountinfo").read_text().replace(r"\040", " "):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)


@pytest.fixture(scope="module", autouse=True)
def tidy_after_file(request, tmp_path_factory):
    root = tmp_path_factory.getbasetemp()
    earlier, failures = set(root.iterdir()), request.session.testsfailed
    yield
    if request.session.testsfailed == failures:
        for folder in set(root.iterdir()) - earlier:
            if not folder.is_symlink() and not folder.name.startswith(SHARED):
                empty(folder)


@pytest.fixture(scope="session")
def shared_folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(SHARED)
    yield folder
    if not request.session.testsfailed:
        empty(folder)
