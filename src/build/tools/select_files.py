"""select_files.py SOURCE [unpack]: turns the upload for one COPY into what `step copy` unpacks.

The upload holds what SOURCE matched, under its names in the build context. In the result, a file that came
alone has its bare name, and so may be renamed; every other name starts with "./" and is under the destination.
"""

import copy
import posixpath
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from typing import IO

ENTRIES_MAX = 1_000_000


def split(name: str) -> list[str]:
    parts = [part for part in posixpath.normpath(name).split("/") if part not in ("", ".")]
    if ".." in parts:
        sys.exit(f"{name!r} leads out of the archive")
    return parts


def list_members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    for count, member in enumerate(archive):
        if count >= ENTRIES_MAX:
            sys.exit(f"the upload has over {ENTRIES_MAX} entries")
        if member.isreg() or member.islnk() or member.isdir() or member.issym():
            yield member


def depth_of(source: str) -> int:
    """How many leading parts of a name the source stands for. A match at any depth keeps its path."""
    parts = split(source)
    return next((index for index, part in enumerate(parts) if "**" in part), len(parts))


def write(out: tarfile.TarFile, archive: tarfile.TarFile, member: tarfile.TarInfo, name: str) -> None:
    entry = copy.copy(member)
    entry.name, entry.mtime, entry.size = name, max(int(member.mtime), 0), 0
    content = archive.extractfile(member) if member.isreg() or member.islnk() else None
    if content:
        entry.type, entry.linkname, entry.size = tarfile.REGTYPE, "", content.seek(0, 2)
        content.seek(0)
    out.addfile(entry, content)


def write_all(out: tarfile.TarFile, archive: tarfile.TarFile, depth: int) -> None:
    for member in list_members(archive):
        parts = split(member.name)
        kept = parts[depth:] if member.isdir() else parts[depth:] or parts[-1:]
        write(out, archive, member, "./" + "/".join(kept))


def select(out: tarfile.TarFile, archive: tarfile.TarFile, source: str, unpack: bool) -> None:
    members, depth = list(list_members(archive)), depth_of(source)
    if not members:
        sys.exit(f"the upload for {source!r} holds no file")
    first = members[0]
    if len(members) > 1 or first.isdir() or len(split(first.name)) > depth:
        write_all(out, archive, depth)
    elif unpack and first.isreg() and (content := archive.extractfile(first)) and holds_entries(content):
        with tarfile.open(fileobj=content) as inner:
            write_all(out, inner, 0)
    else:
        write(out, archive, first, split(first.name)[-1])


def holds_entries(content: IO[bytes]) -> bool:
    try:
        with tarfile.open(fileobj=content) as inner:
            return inner.next() is not None
    except tarfile.TarError:
        return False
    finally:
        content.seek(0)


def main() -> None:
    with tempfile.TemporaryFile() as upload:
        shutil.copyfileobj(sys.stdin.buffer, upload)
        upload.seek(0)
        with (
            tarfile.open(fileobj=upload) as archive,
            tarfile.open(fileobj=sys.stdout.buffer, mode="w|", format=tarfile.GNU_FORMAT) as out,
        ):
            select(out, archive, sys.argv[1], sys.argv[2:] == ["unpack"])


try:
    main()
except (tarfile.TarError, EOFError, KeyError, OSError) as problem:
    # On one line, as an error quotes only the last few.
    sys.exit(f"cannot read the upload as a tar archive: {' '.join(str(problem).split())}")
