"""A git clone plus pip install, with steps recorded and without: sudo scripts/bench steps"""

import base64
import io
import json
import random
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import bare
import rig

REPOSITORY_FILES = 600
WHEELS, MODULES_PER_WHEEL = 6, 50
LEVELS = ["requests", "steps"]
AT_MOST = 1.10
WORK = "git clone -q file://$PWD/origin.git clone{0} && pip install -q --no-index --target site{0} wheels/*.whl"


def module(dice: random.Random) -> str:
    """About 8 KiB, as a typical source file is."""
    body = (
        "def f{0}(items):\n    '''Sums the items above {1}.'''\n    return sum(x * {0} for x in items if x > {1})\n\n"
    )
    return "".join(body.format(dice.getrandbits(24), dice.getrandbits(16)) for _ in range(64))


def make_repository(folder: Path, dice: random.Random) -> Path:
    for number in range(REPOSITORY_FILES):
        path = folder / "work" / f"part{number % 30}" / f"file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(module(dice))
    git = ["git", "-C", str(folder / "work"), "-c", "user.name=bench", "-c", "user.email=bench@example.test"]
    for words in ("init -qb main", "add .", "commit -qm all", "gc -q", "clone -q --bare . ../origin.git"):
        subprocess.run([*git, *words.split()], check=True)
    return folder / "origin.git"


def make_wheels(folder: Path, dice: random.Random) -> Path:
    (folder / "wheels").mkdir()
    for name in (f"package{number}" for number in range(WHEELS)):
        files = {f"{name}/module{number}.py": module(dice) for number in range(MODULES_PER_WHEEL)}
        files[f"{name}-1.dist-info/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
        files[f"{name}-1.dist-info/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        files[f"{name}-1.dist-info/RECORD"] = "".join(f"{path},,\n" for path in files)
        with zipfile.ZipFile(folder / "wheels" / f"{name}-1-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
            for path, content in files.items():
                wheel.writestr(path, content)
    return folder / "wheels"


def make_inputs(folder: Path) -> str:
    dice, content = random.Random(0), io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for path in (make_repository(folder, dice), make_wheels(folder, dice)):
            archive.add(path, path.name)
    return base64.b64encode(content.getvalue()).decode()


def workload(server: rig.Server, level: str, tier: str, inputs: str) -> Callable[[], object]:
    key = server.cli("key", "create", "--agent", level)
    sandbox = server.create(tier, key)
    server.run(["tar", "-xf", "inputs.tar"], sandbox, key, files={"inputs.tar": inputs})
    rounds = iter(range(sys.maxsize))
    return lambda: server.run(["bash", "-c", WORK.format(next(rounds))], sandbox, key, timeout=600)


def events(server: rig.Server, kind: str) -> list[dict[str, object]]:
    return [json.loads(line) for line in server.cli("audit", "show", "--json", "--event", kind).splitlines()]


def main() -> None:
    options = rig.options(__doc__, rounds=4)
    tiers = ["gvisor", "container"] + (["microvm"] if bare.has_kvm() else [])
    # Without a pool, the baseline's machines are started with nothing to observe them.
    agents = {level: {"record": level, "origin": "reviewed"} for level in LEVELS} | {"bench": {"record": "steps"}}
    config = {"pools": [], "agents": agents}
    with rig.isolated() as scratch, rig.Server(scratch / "server", config) as server:
        inputs = make_inputs(scratch)
        paths = {f"{tier}, {level}": workload(server, level, tier, inputs) for tier in tiers for level in LEVELS}

        samples = rig.take_turns(
            options.rounds, lambda number: ((name, rig.timed(paths[name])) for name in list(paths)[:: (-1) ** number])
        )
        recorded, losses = len(events(server, "step")), events(server, "trace.lost")

    files_written = (REPOSITORY_FILES + WHEELS * MODULES_PER_WHEEL) * (options.rounds + 1) * len(tiers)
    if recorded < files_written:
        sys.exit(f"only {recorded} events for {files_written} files")
    targets = [rig.Target(f"{tier}, steps", f"{tier}, requests", AT_MOST) for tier in tiers]
    rig.report(samples, targets, options.json, [rig.Figure(f"losses, in {recorded} events", len(losses), "", 0)])


if __name__ == "__main__":
    main()
