"""fetch_image.py registry|archive NAME: unpacks an image into ./tree, and prints its settings as JSON.

Standard input is the archive, or for a registry {"username", "password"} if there are any.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

LAYOUT = Path("layout")
ARCHIVE = Path("archive")


def run(*command: str) -> None:
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode != 0:
        sys.exit(1)


def offer_login(login: dict[str, str]) -> None:
    """Through a credential helper, as the record holds every program's arguments."""
    home = Path("login").absolute()
    (settings := home / ".config/containers").mkdir(parents=True)
    (settings / "registries.conf").write_text('credential-helpers = ["environment"]\n')
    (helper := home / "docker-credential-environment").write_text("#!/bin/sh\nexec printenv LOGIN\n")
    helper.chmod(0o755)
    answer = json.dumps({"Username": login["username"], "Secret": login["password"]})
    os.environ.update(HOME=str(home), PATH=f"{home}:{os.environ['PATH']}", LOGIN=answer)


def in_registry(name: str) -> list[str]:
    if text := sys.stdin.read():
        offer_login(json.loads(text))
    return ["--src-cert-dir=.", f"docker://{name}"]  # where the operator's extra CA is


def in_archive(name: str) -> list[str]:
    with ARCHIVE.open("wb") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
    with tarfile.open(ARCHIVE) as archive:
        names = {member.name.removeprefix("./") for member in archive}
    if not names & {"manifest.json", "index.json"}:
        sys.exit("this is neither an OCI layout nor an archive from `docker save`: it has no index")
    transport = "docker-archive" if "manifest.json" in names else "oci-archive"
    return [f"{transport}:{ARCHIVE}" + (f":{name}" if name else "")]


def read_blob(descriptor: dict[str, str]) -> Any:
    return json.loads((LAYOUT / "blobs" / descriptor["digest"].replace(":", "/")).read_bytes())


def copy(*source: str) -> Any:
    """Returns the manifest."""
    run("skopeo", "--insecure-policy", "copy", "--remove-signatures", *source, f"oci:{LAYOUT}:image")
    return read_blob(json.loads((LAYOUT / "index.json").read_bytes())["manifests"][-1])


def main() -> None:
    source = (in_registry if sys.argv[1] == "registry" else in_archive)(sys.argv[2])
    manifest = copy("--dest-compress-format=gzip", "--dest-compress-level=1", *source)
    if any(layer["mediaType"].endswith("zstd") for layer in manifest["layers"]):  # which umoci cannot read
        LAYOUT.rename("first")
        manifest = copy("--dest-compress-format=gzip", "--dest-force-compress-format", "oci:first:image")
        shutil.rmtree("first")
    ARCHIVE.unlink(missing_ok=True)

    image = read_blob(manifest["config"])
    platform = f"{image.get('os')}/{image.get('architecture')}"
    if platform != "linux/amd64":
        sys.exit(f"the image is for {platform}; get it for linux/amd64")
    run("umoci", "--log=error", "raw", "unpack", f"--image={LAYOUT}:image", "tree")

    config = image.get("config") or {}
    settings = {
        "env": dict(setting.partition("=")[::2] for setting in config.get("Env") or []),
        "user": config.get("User") or None,
        "cwd": config.get("WorkingDir") or None,
        "has_command": bool(config.get("Entrypoint") or config.get("Cmd")),
    }
    json.dump(settings, sys.stdout)


try:
    main()
except (tarfile.TarError, EOFError, KeyError, ValueError, OSError) as problem:
    # On one line, as an error quotes only the last few.
    sys.exit(f"cannot read the image: {' '.join(str(problem).split())}")
