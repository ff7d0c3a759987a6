"""Runs each benchmark in turn, beside its baseline. A missed target is shown; only a failure to measure is an error."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import show

BENCHMARKS = {
    "startup": "Start-up",
    "load": "Load",
    "density": "Density",
    "inside": "Work inside",
    "lifecycle": "Pause, resume and wake",
    "gate": "The gate",
    "steps": "Recording steps",
    "record": "Reading the record",
    "interpreter": "The code interpreter",
    "isolates": "Isolates",
    "browser": "The browser",
    "cluster": "A cluster",
}
CHARTED = [
    ("fumehood, gVisor from the pool", "gvisor, from the pool", True),
    ("fumehood, microVM from the pool", "microvm, from the pool", True),
    ("a plain container (runc run)", "runc run", False),
    ("gVisor by itself (runsc run)", "runsc run", False),
    ("fumehood, gVisor with the pool empty", "gvisor, pool empty", True),
]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)}; all unless given")
    parser.add_argument("--rounds", type=int, help="samples of each path; each benchmark has its own default")
    parser.add_argument("--json", action="store_true", help="print one JSON object, in place of Markdown")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw start-up times into this SVG")
    options = parser.parse_args()
    options.names = options.names or list(BENCHMARKS)
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is called {min(unknown)}; choose from {', '.join(BENCHMARKS)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if options.chart and "startup" not in options.names:
        parser.error("--chart draws the startup benchmark; name that one too")
    return options


def measure(name: str, rounds: int | None) -> Any:
    print(f"Measuring {name}", file=sys.stderr)
    argv = [sys.executable, str(Path(__file__).with_name(f"{name}.py")), "--json"]
    done = subprocess.run(argv + (["--rounds", str(rounds)] if rounds else []), stdout=subprocess.PIPE)
    return json.loads(done.stdout) if done.returncode == 0 else None


def main() -> None:
    options = parse()
    results = {}
    for name in options.names:
        results[name] = measure(name, options.rounds)
        if results[name] and not options.json:
            print(f"## {BENCHMARKS[name]}\n\n{show.tables(results[name])}\n", flush=True)
    if options.json:
        print(json.dumps(results))
    if options.chart and results["startup"]:
        paths = results["startup"]["paths"]
        bars = [(label, paths[path]["p50_ms"], is_ours) for label, path, is_ours in CHARTED if path in paths]
        options.chart.write_text(show.chart(bars))
    if failed := [name for name, result in results.items() if not result]:
        sys.exit(f"could not measure {', '.join(failed)}; the reason is above")


if __name__ == "__main__":
    main()
