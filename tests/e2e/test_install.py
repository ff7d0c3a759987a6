"""The package, installed on a throwaway copy of this machine; and the manual that is made with it."""

import json
import os
import re
import subprocess

import pytest
from harness import BUILD, CACHE, REPO, wait_until

# An overlay of the root, in which the checkout is gone. The state lives outside it, since it needs a real disk, and
# behind a link, since a server's cgroups are named for the real path. The cache is this machine's, read-only.
ENTER = r"""set -eu
scratch=$1 cache=$2 checkout=$3 build=$4 root=$1/root
mkdir -p "$root" "$scratch"/{layers,outside/state} /run/fumehood
mount -t tmpfs none "$scratch/layers"
mkdir "$scratch"/layers/{upper,work}
mount -t overlay none -o "lowerdir=/,upperdir=$scratch/layers/upper,workdir=$scratch/layers/work" "$root"
mount -t tmpfs -o mode=755 none "$root/run"
mount -t tmpfs none "$root/tmp"
mount -t proc none "$root/proc"
for each in /dev /sys /run/fumehood; do mkdir -p "$root$each"; mount --rbind $each "$root$each"; done
for each in "$checkout" "$build"; do [[ ! -d $root$each ]] || mount -t tmpfs none "$root$each"; done
for each in /etc/fumehood /var/lib; do mkdir -p "$root$each"; done
mount -t tmpfs -o mode=755 none "$root/etc/fumehood"
mkdir -p "$root/var/cache/fumehood" "$root/$5"
mount --bind -o ro "$cache" "$root/var/cache/fumehood"
mount --bind "$scratch/outside" "$root/$5"
cd "$root"
pivot_root . mnt
umount --lazy /mnt
rm -rf --one-file-system /var/lib/fumehood /usr/local/bin/fumehood
ln -s "/$5/state" /var/lib/fumehood
echo 'pools: []' >/etc/fumehood/config.yaml
echo entered
exec cat"""


class Machine:
    def __init__(self, scratch):
        self.outside = f"/outside-{os.urandom(8).hex()}"
        command = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "bash", "-c", ENTER, "-"]
        arguments = [scratch, CACHE, REPO, BUILD.resolve(), self.outside]
        self.holder = subprocess.Popen(command + arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline() == b"entered\n"

    def command(self, script):
        spaces = f"/proc/{self.holder.pid}/ns"
        enter = ["nsenter", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children"]
        return [*enter, "env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "bash", "-ec", script]

    def attempt(self, script):
        return subprocess.run(self.command(script), capture_output=True, text=True, stdin=subprocess.DEVNULL)

    def run(self, script):
        done = self.attempt(script)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("install")
    (scratch / "outside").mkdir()
    environment = os.environ | {"FUMEHOOD_BUILD_DIR": str(BUILD)}
    subprocess.run([REPO / "scripts/package", scratch / "outside"], env=environment, check=True)
    made = Machine(scratch)
    with made.holder:
        made.run(f"dpkg --install --no-triggers {made.outside}/*.deb")
        yield made


def test_the_package_holds_every_program(machine):
    built = {each.name for each in BUILD.glob("fumehood*") if each.is_file() and each.suffix != ".deb"}
    assert {"fumehood-tls.so", "fumehood-audit.so"} < built == set(machine.run("ls /usr/lib/fumehood/bin").split())
    assert machine.run("fumehood --version") == machine.run("dpkg-query -Wf 'fumehood ${Version}\\n' fumehood")
    assert {"libsqlite3-0", "mmdebstrap", "runc"} < set(re.split("[ ,]", machine.run("dpkg-query -s fumehood")))


def test_installed_set_up_has_all_that_the_cache_is_keyed_by(machine):
    """The cache is read-only here, so any key that differs from the checkout's fails."""
    assert "Ready" in machine.run("fumehood setup isolate-python code-interpreter browser desktop 2>&1")
    assert 'no part "brwoser"' in machine.attempt("fumehood setup brwoser").stderr


def test_every_command_and_option_is_in_the_manual_and_the_completions(machine):
    sources = "".join(path.read_text() for path in REPO.glob("src/cli/*.c"))
    commands = set(re.findall(r'\bUsage \w+ = \{\s*"([a-z -]+)"', sources))
    options = set(re.findall(r'\{"(--[a-z-]+)",\s+(?:NULL|"[^"]+"),\s+"[A-Z]', sources))
    assert {"run", "mcp wrap"} < commands and {"--tls-key", "--expires-in"} < options

    pages = machine.run("zcat /usr/share/man/man1/fumehood*").replace("\\-", "-")
    scripts = machine.run("dpkg --listfiles fumehood | grep 'completions.*fumehood'").split()
    assert len(scripts) == 3
    for text in [pages, *(machine.run(f"cat {script}").replace(" -l ", " --") for script in scripts)]:
        assert [each for each in commands if f"fumehood {each}" not in text] == []
        assert [each for each in options if each not in text] == []


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("vol", "volume"),
        ("volume re", "remove"),
        ("key create --agent key --ex", "--expires-in"),
        ("run -- ls --t", ""),
    ],
)
def test_bash_completes(machine, line, offered):
    script = f""". /usr/share/bash-completion/completions/fumehood.bash
    COMP_WORDS=(fumehood {line}) COMP_CWORD={len(line.split())}
    _fumehood fumehood {line.split()[-1]}; echo -n "${{COMPREPLY[*]}}" """
    assert machine.run(f"set +e; {script}") == offered


def test_it_serves_its_group_without_the_checkout_and_purging_keeps_the_record(machine):
    job = "fumehood run --tier gvisor --timeout 2m --session installed --in n --out m -- sh -c 'expr 6 \\* $(cat n) >m'"
    stranger = "setpriv --reuid nobody --regid nogroup --clear-groups"
    member = "setpriv --reuid nobody --regid nogroup --groups fumehood"
    assert machine.attempt(f"test -e {REPO}/meson.build").returncode == 1

    with subprocess.Popen(
        machine.command("echo $$; exec fumehood serve --listen 127.0.0.1:0"), stdout=subprocess.PIPE
    ) as server:
        pid = int(server.stdout.readline())
        try:
            wait_until(lambda: machine.attempt(f"{member} fumehood ps").returncode == 0, "the server listens")
            assert "Permission denied" in machine.attempt(f"{stranger} fumehood ps").stderr
            assert machine.run(f"cd /tmp; echo 7 >n; {member} {job}; cat m") == "42\n"
            assert machine.run(f"{member} fumehood run --tier isolate --lang js -c 'console.log(6 * 7)'") == "42\n"
        finally:
            machine.run(f"kill {pid}")
    machine.run("fumehood audit verify")

    read_record = "cat /var/lib/fumehood/record/*.jsonl"
    record = machine.run(read_record)
    assert json.loads(record.splitlines()[0]) and '"installed"' in record
    for verb in "--remove", "--purge":
        machine.run(f"dpkg {verb} --no-triggers fumehood; test ! -e /usr/lib/fumehood -a ! -L /usr/bin/fumehood")
        assert machine.run(read_record) == record
    machine.run(f"test ! -e /etc/default/fumehood; dpkg --install --no-triggers {machine.outside}/*.deb")
    machine.run("fumehood audit verify")
