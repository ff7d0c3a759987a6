"""The engines by themselves, on fumehood's own image: what the benchmarks compare it with."""

import contextlib
import itertools
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import rig

RUNSC_OPTIONS = ["--platform=systrap", "--directfs=false", "--ignore-cgroups"]
LINK = """ip link add eth0 type veth peer name far; ip link set far up; ip link set lo up
    ip address add 10.0.2.15/24 dev eth0; ip link set eth0 up; ip route add default via 10.0.2.2"""
serials = itertools.count()


def checks() -> dict[str, Any]:
    report = json.loads(subprocess.run([rig.FUMEHOOD, "doctor", "--json"], stdout=subprocess.PIPE).stdout)
    return {each["name"]: each["found"] for each in report["checks"]}


def engine_path(check: str) -> str:
    """The program that fumehood itself uses, by the name of its line in `fumehood doctor`."""
    return str(checks()[check]).split(", ")[0]


def has_kvm() -> bool:
    doctor = subprocess.run([rig.FUMEHOOD, "doctor"], capture_output=True, text=True).stdout
    return re.search(r"ok +microvm ", doctor) is not None


def spec_for(command: list[str]) -> dict[str, Any]:
    return {
        "ociVersion": "1.0.2",
        "root": {"path": "root"},
        "process": {
            "args": command,
            "cwd": "/",
            "env": ["PATH=/usr/local/bin:/usr/bin", "HOME=/home/user"],
            "user": {"uid": 1000, "gid": 1000},
        },
        "mounts": [
            {"type": "proc", "source": "proc", "destination": "/proc"},
            {"type": "tmpfs", "source": "dev", "destination": "/dev"},
        ],
        "linux": {"namespaces": [{"type": kind} for kind in ("pid", "mount", "ipc", "uts", "network")]},
    }


def gvisor_spec(command: list[str], template: str, overlay: str) -> dict[str, Any]:
    rootfs = {"source": str(rig.CACHE / "templates" / template / "rootfs.erofs"), "type": "erofs", "overlay": overlay}
    return spec_for(command) | {"annotations": {f"dev.gvisor.spec.rootfs.{key}": rootfs[key] for key in rootfs}}


class Bundle:
    def __init__(self, folder: Path, spec: dict[str, Any], program: list[str]) -> None:
        (folder / "root").mkdir(parents=True)
        (folder / "config.json").write_text(json.dumps(spec))
        self.folder, self.output = folder, folder / "output"
        self.program = [*program, f"--root={folder}/state"]
        self.name = f"fumehood-bench-{os.getpid()}-{next(serials)}"

    def call(self, *arguments: str) -> None:
        with self.output.open("a") as output:
            argv = [*self.program, *arguments, self.name]
            if subprocess.call(argv, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output) != 0:
                sys.exit(f"{argv} failed: {self.output.read_text()}")

    def run(self) -> None:
        self.call("run")


@contextlib.contextmanager
def runc(folder: Path, command: list[str]) -> Iterator[Callable[[], None]]:
    """`runc run`, read-only, with no network, limits or seccomp."""
    bundle = Bundle(folder, spec_for(command), [engine_path("OCI runtime")])
    subprocess.run(["mount", "-o", "loop,ro", rig.CACHE / "templates/base/rootfs.erofs", folder / "root"], check=True)
    try:
        yield bundle.run
    finally:
        subprocess.run(["umount", folder / "root"], check=True)


def least_runsc(folder: Path, command: list[str], template: str = "base") -> Bundle:
    """The least that runsc can do: no network, no file from the host, and writes kept in memory."""
    program = [engine_path("gVisor"), *RUNSC_OPTIONS, "--network=none"]
    return Bundle(folder, gvisor_spec(command, template, "memory"), program)


class Runsc:
    """runsc as fumehood sets it up: a veth link, writes on the disk, and one folder from the host.

    It has no limits, firewall, gate or tracing, and its link is made off the clock.
    """

    def __init__(self, folder: Path) -> None:
        for name in "disk", "tools":
            (folder / name).mkdir(parents=True)
        self.folder = folder
        self.program = [engine_path("gVisor"), *RUNSC_OPTIONS, "--network=sandbox", "--net-disconnect-ok"]
        self.program += [f"--overlay2=root:dir={folder}/disk"]
        # Releases before 2024-08 mistake any namespace for the host's if this folder has its files.
        subprocess.run(["mount", "-t", "tmpfs", "empty", "/proc/sys/net"], check=True)

    def bundle(self, command: list[str]) -> Bundle:
        """Good for one start or restore; `relink` readies it for another."""
        folder = self.folder / str(next(serials))
        spec = gvisor_spec(command, "base", f"dir={self.folder}/disk")
        spec["linux"]["namespaces"][-1]["path"] = str(folder / "network")
        tools = {"source": str(self.folder / "tools"), "destination": "/.fumehood", "options": ["bind", "ro"]}
        spec["mounts"].append({"type": "bind"} | tools)
        bundle = Bundle(folder, spec, self.program)
        self.relink(bundle)
        return bundle

    def relink(self, bundle: Bundle) -> None:
        path = bundle.folder / "network"
        if path.exists():
            subprocess.run(["umount", path], check=True)
        path.touch()
        subprocess.run(["unshare", f"--net={path}", "sh", "-ec", LINK], check=True)

    def timed_run(self, command: list[str]) -> float:
        bundle = self.bundle(command)
        rig.settle()
        return rig.timed(bundle.run)


def cpio_entry(name: str, mode: int, content: bytes) -> bytes:
    fields = [1, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0]
    head = ("070701" + "".join(f"{field:08x}" for field in fields) + name + "\0").encode()
    return head + bytes(-len(head) % 4) + content + bytes(-len(content) % 4)


def qemu(folder: Path, with_kvm: bool) -> Callable[[], None]:
    """A cold boot of the same kernel, with the smallest init that can run /bin/true."""
    folder.mkdir()
    kernel = rig.CACHE / "engines/kernel"
    subprocess.run(["cc", "-O2", "-static", "-o", folder / "init", Path(__file__).with_name("cold_init.c")], check=True)
    init = cpio_entry("init", 0o100755, (folder / "init").read_bytes()) + cpio_entry("TRAILER!!!", 0, b"")
    (folder / "initramfs").write_bytes((kernel / "modules.cpio").read_bytes() + init)
    megahertz = re.findall(r"cpu MHz\s*: ([\d.]+)", Path("/proc/cpuinfo").read_text())[0]
    clock = "" if with_kvm else f" tsc=reliable tsc_early_khz={float(megahertz) * 1000:.0f}"
    arguments = {
        "-machine": "microvm,acpi=on,pcie=off,usb=off",
        "-accel": "kvm" if with_kvm else "tcg",
        "-cpu": "host" if with_kvm else "Nehalem-v1,+rdrand",
        "-m": "512M",
        "-display": "none",
        "-serial": "stdio",
        "-kernel": f"{kernel}/vmlinux",
        "-initrd": f"{folder}/initramfs",
        "-append": f"console=ttyS0 quiet panic=-1 reboot=t pci=off cryptomgr.notests{clock}",
        "-drive": f"if=none,id=image,format=raw,readonly=on,file={rig.CACHE}/templates/base/rootfs.erofs",
        "-device": "virtio-blk-device,drive=image",
    }
    argv = [engine_path("QEMU"), "-nodefaults", "-no-reboot", *(word for pair in arguments.items() for word in pair)]

    def boot() -> None:
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            ran = any(b"command succeeded" in line for line in process.stdout or [])
            process.kill()
        if not ran:
            sys.exit("the cold boot did not run its command")

    return boot
