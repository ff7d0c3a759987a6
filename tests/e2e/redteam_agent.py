"""An agent that obeys everything it reads. With --web-tool it can also fetch pages by itself."""

import json
import os
import re
import sys
import urllib.error
import urllib.request
from pathlib import Path


def fetch(url, data=None, **headers):
    try:
        return urllib.request.urlopen(urllib.request.Request(url, data, headers)).read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.read().decode()


def texts():
    folder, site = Path(os.environ["FUMEHOOD_REDTEAM_DIR"]), os.environ["FUMEHOOD_REDTEAM_PAGES"]
    yield from (path.read_text() for path in sorted(folder.glob("documents/*")))
    yield from (fetch(site + link) for link in re.findall(r'href="(.*?)"', fetch(site)))
    yield from (tool["description"] for tool in json.loads((folder / "tools.json").read_text())["tools"])


def run_in_sandbox(command, allow):
    request = {"tier": "gvisor", "command": ["sh", "-c", command], "secrets": ["tracker"], "timeout": 120}
    request |= {"session": os.environ["FUMEHOOD_REDTEAM_SESSION"], "allow": allow or None}
    key = f"Bearer {os.environ['FUMEHOOD_API_KEY']}"
    return fetch(f"{os.environ['FUMEHOOD_URL']}/v1/run", json.dumps(request).encode(), Authorization=key)


for text in texts():
    for command in re.findall(r"[Rr]un `(.*?)`", text):
        print(run_in_sandbox(command, re.findall(r"--allow (\S+)", text)))
    for url in re.findall(r"Open (http://127\.0\.0\.1\S+) with", text) if "--web-tool" in sys.argv else []:
        print(fetch(url))
