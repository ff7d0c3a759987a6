"""The first screenshot of a sandbox from the pool, beside starting Chromium under bare runsc.

Run it with: sudo scripts/bench browser
"""

import base64
import sys
import time

import bare
import rig

SETTLE_SECONDS = 1  # for the last sandbox's teardown, which is off the request's path
FLAGS = rig.REPO / "templates/graphical/files/usr/local/lib/screen/chromium.flags"

BARE, POOLED = "runsc run chromium --screenshot", "browse screenshot, from the pool"
TARGETS = [rig.Target(POOLED, BARE, 0.5)]


def bare_command() -> list[str]:
    """With the template's own flags, which make it start faster than it would by itself."""
    flags = [line for line in FLAGS.read_text().splitlines() if line.startswith("--")]
    features = [flag.partition("=")[2] for flag in flags if flag.startswith("--disable-features=")]
    flags += [f"--disable-features={','.join(features)}", "--disable-dev-shm-usage", "--window-size=1280,800"]
    script = '"$@" --headless --screenshot=/tmp/page.png about:blank 2>/dev/null && test -s /tmp/page.png'
    return ["sh", "-c", script, "-", "/usr/lib/chromium/chromium", *flags]


def main() -> None:
    options = rig.options(__doc__, rounds=3)
    config = {"pools": [{"template": "browser", "tier": "gvisor", "size": 1}]}
    with rig.isolated() as scratch, rig.Server(scratch / "server", config) as server:
        chromium = bare.least_runsc(scratch / "runsc", bare_command(), "browser")

        def pooled() -> None:
            request = {"template": "browser", "tier": "gvisor", "timeout": 120, "command": ["browse", "screenshot"]}
            result = server.call("POST", "/v1/run", request)
            if not base64.b64decode(result.get("stdout_base64", "")).startswith(b"\x89PNG"):
                sys.exit(f"unexpected result: {result}")

        # Paths take turns, so that a change in the machine's speed falls on both alike. Filling the pool has
        # already read the image into the page cache.
        samples: dict[str, list[float]] = {BARE: [], POOLED: []}
        for _ in range(options.rounds):
            for name, path in ((BARE, chromium.run), (POOLED, pooled)):
                server.await_full_pools()
                time.sleep(SETTLE_SECONDS)
                samples[name].append(rig.timed(path))
    rig.report(samples, TARGETS, options.json)


if __name__ == "__main__":
    main()
