"""Custom templates, through the command line and the native API."""

import json
import os
import signal
import tarfile

import pytest
from harness import Server, tier_options, wait_until
from images import Image, entry, layer, programs
from lasting import operations

RANDOM = "od -An -N8 -tx8 /dev/urandom"


def build(server, *arguments, status=0, **options):
    done = server.cli("template", "build", "--tier", "gvisor", *map(str, arguments), **options)
    assert done.returncode == status, done.stderr.decode()
    return done.stderr.decode()


def sh(server, template, script, *options, tier="gvisor"):
    done = server.cli("run", *tier_options(tier), "--template", template, *options, "--", "sh", "-c", script)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def context(directory, dockerfile, files=None):
    for name, text in {"Dockerfile": dockerfile, **(files or {})}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def stored_images(server):
    return {path.name for path in (server.state / "images").iterdir()}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """A server that has the template "small", from an OCI layout with two layers."""
    directory = tmp_path_factory.mktemp("templates")
    lower = {"data/gone": b"", "data/kept": b"kept\n", "etc/resolv.conf": entry(tarfile.SYMTYPE, "/run/nowhere")}
    upper = {
        "data/.wh.gone": b"",
        "data/marked": entry(tarfile.REGTYPE, content=b"marked\n", pax_headers={"SCHILY.xattr.user.a": "b"}),
        "data/twin": entry(tarfile.LNKTYPE, "data/marked"),
        "data/" + "long" * 50: b"long\n",
    }
    image = Image(programs(), layer(lower), layer(upper), Env=["COLOUR=teal"], WorkingDir="/data", Cmd=["sh"])
    made = Server(directory).start()
    made.first_log = build(made, "small", "--archive", image.write_layout(directory / "layout"))
    yield made
    made.stop()


def test_one_image_serves_every_tier(host, tier):
    script = "echo $COLOUR $PWD; id -un; cat kept twin long* /etc/resolv.conf; test ! -e gone; touch ~/a /tmp/b"
    assert sh(host, "small", script, tier=tier) == "teal /data\nuser\nkept\nmarked\nlong\nnameserver 10.0.2.2\n"
    assert "ENTRYPOINT and CMD are not run" in host.first_log


def test_a_docker_archive_with_a_user_of_its_own(host, tmp_path):
    accounts = layer({"etc/passwd": b"app:x:4000:4001::/srv:/bin/sh", "etc/group": b"app:x:4001:\nops:x:9:app\n"})
    build(host, "saved", "--archive", Image(programs(), accounts, User="app").write_docker_archive(tmp_path / "a.tar"))

    assert sh(host, "saved", "id; echo $HOME") == "uid=4000(app) gid=4001(app) groups=4001(app),9(ops)\n/srv\n"


DOCKERFILE = """\
ARG BASE=replaced
FROM $BASE
ARG WHO=nobody
ENV GREETING="hello $WHO" \\
    # a comment between the lines
    PATH=/opt/bin:$PATH LITERAL='$COLOUR'
WORKDIR /app
COPY notes.txt renamed.txt
COPY src *.md ./
COPY --chown=user --chmod=700 tool /opt/bin/
ADD bundle.tar /unpacked
RUN echo "$WHO $(id -u) $PWD" >built && rm /data/kept && ln built same
RUN <<END
mkdir /private
chmod 700 /private
END
USER user
RUN ["sh", "-c", "id -un >/tmp/who"]
CMD ["serve"]
"""


def test_a_dockerfile(host, tmp_path):
    files = {"notes.txt": "notes\n", "src/a/b.py": "", "src/key.pem": "", "src/a/ok.pem": "", "x.md": ""}
    files |= {"tool": "#!/bin/sh\necho tool\n", ".dockerignore": "**/*.pem\n!src/a/ok.pem\n"}
    context(tmp_path, DOCKERFILE, files)
    (tmp_path / "bundle.tar").write_bytes(layer({"inner/file": b"inner\n"}))

    log = build(host, "app", tmp_path, "--from", "small", "--build-arg", "WHO=you", "--memory", "300M")

    script = """echo "$GREETING|$LITERAL|$COLOUR|${WHO-unset}|$PWD"; tool; cat same /tmp/who /unpacked/inner/file
        stat -c '%U %a %h' /opt/bin/tool built; stat -c %a /private; test -e /data/kept || find . -type f"""
    lines = sh(host, "app", script).splitlines()
    assert lines[:8] == [
        *("hello you|$COLOUR|teal|unset|/app", "tool", "you 0 /app", "user", "inner"),
        *("user 700 1", "root 644 2", "700"),
    ]
    assert sorted(lines[8:]) == ["./a/b.py", "./a/ok.pem", "./built", "./renamed.txt", "./same", "./x.md"]
    assert "Dockerfile:19: CMD is not run" in log
    sandbox = host.expect(201, "POST", "/v1/sandboxes", {"template": "app", "tier": "gvisor"})
    host.kill(sandbox["sandbox_id"])
    assert sandbox["limits"]["memory"] == 300 << 20


def test_steps_are_cached_up_to_the_first_that_differs(host, tmp_path):
    # A directory becomes a link, so that replaying a removal must not follow it.
    steps = f"FROM x\nRUN {RANDOM} >/first && mv /data /moved && ln -s moved /data && rm /moved/twin\n"
    check = "cat /first /data/kept; test ! -e /moved/twin && test -L /data"

    build(host, "cached", context(tmp_path, steps), "--from", "small")
    first, images = sh(host, "cached", check), stored_images(host)
    assert "cached\n" in build(host, "cached", tmp_path, "--from", "small")
    assert stored_images(host) == images

    build(host, "cached", context(tmp_path, steps + "RUN touch /second"), "--from", "small")
    assert sh(host, "cached", f"test -e /second && {check}") == first
    build(host, "cached", tmp_path, "--from", "small", "--no-cache")
    assert sh(host, "cached", check) != first
    assert len(stored_images(host)) == len(images)


@pytest.mark.parametrize(
    "room_for_one",
    [{"capacity": {"disk": "12G"}}, {"capacity": {"memory": "3G"}}, {"agents": {"default": {"concurrency": 1}}}],
    ids=["disk", "memory", "concurrency"],
)
def test_a_build_needs_one_sandbox_at_a_time(make_server, tmp_path, room_for_one):
    server = make_server(room_for_one)
    archive = Image(programs()).write_docker_archive(tmp_path / "image.tar")
    steps = f"FROM x\nCOPY a /first\nRUN {RANDOM} >/drawn\nCOPY b /second\nENV C=third\nCOPY c /$C\n"

    context(tmp_path, steps, {name: name for name in "abc"})
    build(server, "narrow", tmp_path, "--archive", archive, timeout=120)
    drawn = sh(server, "narrow", "cat /drawn")
    assert sh(server, "narrow", "cat /first /second /third") == "abc"

    # Files must meet their own steps when the first to run is not the first COPY.
    context(tmp_path, steps, {"b": "B"})
    build(server, "narrow", tmp_path, "--archive", archive, timeout=120)
    assert sh(server, "narrow", "cat /first /second /third /drawn") == "aBc" + drawn


def test_files_past_the_disk_limit_are_picked_only_when_their_step_comes(make_server, tmp_path):
    server = make_server({"agents": {"default": {"limits": {"disk": "32M"}}}})
    server.expect(204, "PUT", "/v1/uploads/image", Image(programs()).write_docker_archive(tmp_path / "a").read_bytes())
    server.expect(204, "PUT", "/v1/uploads/large", layer({"file": bytes(20 << 20)}))
    server.expect(204, "PUT", "/v1/uploads/small", layer({"file": b"last\n"}))
    copy = {"type": "COPY", "args": ["file", "/tmp/"], "files": "large"}
    steps = [copy, {"type": "RUN", "args": ["rm /tmp/file"]}] * 2 + [copy | {"files": "small"}]

    server.expect(201, "POST", "/v1/templates", {"name": "wide", "archive": "image", "tier": "gvisor", "steps": steps})

    started = [each["message"] for each in server.events() if each["metadata"]["event_code"] == "command.start"]
    order = [verb for message in started for verb in ("select_files", "step copy") if verb in message]
    assert order == ["select_files"] * 2 + ["step copy"] * 2 + ["select_files", "step copy"]
    assert sh(server, "wide", "cat /tmp/file") == "last\n"


def test_a_build_says_that_it_waits_for_room(make_server, tmp_path):
    server = make_server({"capacity": {"sandboxes": 1}})
    occupant, waiting = server.create(), b"waiting up to 10m for room on this host\n"
    context(tmp_path, "FROM e2bdev/base\nENV A=built\n")

    with server.popen("template", "build", "patient", tmp_path, "--tier", "gvisor") as process:
        assert waiting in iter(process.stderr.readline, b"")
        server.kill(occupant)
        assert process.wait() == 0

    assert sh(server, "patient", "echo $A") == "built\n"
    assert "waiting" not in build(make_server(), "patient", tmp_path)


@pytest.mark.parametrize(("upload", "complaint"), [("no-tar", "cannot read the upload"), ("absent", "absent")])
def test_a_bad_upload_fails_at_its_own_step(host, upload, complaint):
    host.expect(204, "PUT", "/v1/uploads/no-tar", b"no archive")
    host.expect(204, "PUT", "/v1/uploads/good", layer({"file": b"good\n"}))
    good = {"type": "COPY", "args": ["file", "/tmp/"], "files": "good"}
    steps = [good, {"type": "RUN", "args": ["test -s /tmp/file"]}, good | {"files": upload}, good]
    order = {"name": "copies", "template": "small", "tier": "gvisor", "force": True}

    refusal = host.request("POST", "/v1/templates", order | {"steps": steps})

    assert refusal.message.startswith("step 3: COPY file /tmp/: ") and complaint in refusal.message
    host.expect(201, "POST", "/v1/templates", order | {"steps": steps[:2]})
    host.expect(204, "DELETE", "/v1/templates/copies")


def test_a_failed_step_says_where_and_changes_nothing(host, tmp_path):
    context(tmp_path, "FROM x\n\nRUN echo 'it \x1b[31mbroke' >&2; exit 3\n")

    log = build(host, "small", tmp_path, "--from", "small", "--session", "failed", status=125)

    assert f"{tmp_path}/Dockerfile:3: " in log
    assert "exit status 3: it " in log
    assert "\x1b" not in log
    assert sh(host, "small", "cat kept") == "kept\n"
    assert "exit 3" in json.dumps(host.events(session="failed"))


@pytest.mark.parametrize(
    ("dockerfile", "complaint"),
    [
        ("FROM a\nRUNN true", 'Dockerfile:2: "RUNN" is no instruction; did you mean "RUN"?'),
        ("FROM a AS b\n\nFROM c", "Dockerfile:3: a template has one stage"),
        ("FROM a\nCOPY absent /", "has no absent"),
        ("FROM a\nCOPY ../outside /", "is outside the build's context"),
        ("FROM a\nCOPY link/outside /", "is a link that leads out of the build's context"),
        ("FROM a\nCOPY hidden /", "that its .dockerignore lets through"),
        ("FROM a\nCOPY --chmod=u+x Dockerfile /", 'Dockerfile:2: "u+x" is not an octal mode'),
        ("FROM a\nUSER ghost", "'ghost' is no user"),
    ],
)
def test_a_wrong_dockerfile(host, tmp_path, dockerfile, complaint):
    directory = context(tmp_path / "context", dockerfile, {"hidden": "", ".dockerignore": "hidden"})
    (tmp_path / "outside").touch()
    (directory / "link").symlink_to(tmp_path)

    assert complaint in build(host, "wrong", directory, "--from", "small", status=125)


def test_a_wrong_image(host, tmp_path):
    (tmp_path / "text").write_text("not an archive")
    other = Image(layer({"a": b""}), architecture="arm64").write_layout(tmp_path / "arm")

    assert "cannot read the image" in build(host, "wrong", "--archive", tmp_path / "text", status=125).splitlines()[-1]
    assert "the image is for linux/arm64" in build(host, "wrong", "--archive", other, status=125)
    assert "built-in" in build(host, "base", "--from", "small", status=125)


def test_an_image_cannot_outgrow_the_disk_or_write_through_links(make_server, tmp_path):
    server = make_server({"agents": {"a": {"limits": {"disk": "32M"}}}})
    bait = tmp_path / "bait"
    bait.mkdir()
    links = layer({"home": entry(tarfile.SYMTYPE, str(bait)), "out": entry(tarfile.SYMTYPE, str(bait))})
    linked = Image(programs(), links, layer({"out/file": b"x"}), compression="zstd").write_layout(tmp_path / "linked")
    large = Image(layer({"zeros": bytes(64 << 20)})).write_layout(tmp_path / "large")

    assert "disk limit of 32M" in build(server, "large", "--agent", "a", "--archive", large, status=125)
    assert not stored_images(server)
    build(server, "linked", "--agent", "a", "--archive", linked)
    assert sh(server, "linked", "stat -c %F /home; cat /out/file", "--agent", "a", tier="container") == "directory\nx"
    assert not list(bait.iterdir())


def test_pulls_and_steps_go_through_the_gate(internet, make_server, tmp_path):
    registry = internet.site("registry.example.test", Image(programs("bash")).registry())
    site = internet.site("files.example.test")
    server = make_server({"egress": {"extra_ca": internet.ca_file}})
    fetch = r"exec 3<>/dev/tcp/files.example.test/80 && printf 'GET / HTTP/1.1\r\nHost: files.example.test\r\n"
    fetch += r"Connection: close\r\n\r\n' >&3 && cat <&3 >/got"
    context(tmp_path, f'FROM registry.example.test/small:1\nSHELL ["bash", "-c"]\nRUN {fetch}')

    assert "refused registry.example.test" in build(server, "pulled", tmp_path, status=125)
    assert registry.connections == 0
    allowed = ["--allow", "registry.example.test"]
    assert "refused files.example.test" in build(server, "pulled", tmp_path, *allowed, status=125)
    assert site.connections == 0
    assert "the image is cached" in build(server, "pulled", tmp_path, "--allow", "files.example.test")
    assert sh(server, "pulled", "tail -n 1 /got") == "hello from files.example.test\n"


def test_the_builders_that_pick_and_pack_files_have_no_egress(make_server, tmp_path):
    server = make_server({"agents": {"a": {"egress": [{"host": "files.example.test"}]}}})
    archive = Image(programs()).write_docker_archive(tmp_path / "image.tar")
    build(server, "copied", context(tmp_path, "FROM x\nCOPY Dockerfile /"), "--archive", archive, "--agent", "a")

    def egress_of_those_that_ran(command):
        ran = {each["device"]["uid"] for each in server.events() if command in each["message"]}
        starts = [start for sandbox in ran for start in operations(server, sandbox, "sandbox.start")]
        return [len(start["unmapped"]["details"]["egress"]) for start in starts]

    assert egress_of_those_that_ran("select_files.py") == [0]
    assert egress_of_those_that_ran("pack_image.py") == [0, 0]
    assert egress_of_those_that_ran("step copy") == [1]


def test_templates_belong_to_one_agent(make_server):
    server = make_server({"agents": {"a": {}, "b": {}, "narrow": {"templates": ["own"]}}})
    a, b, narrow, auditor = server.key("a"), server.key("b"), server.key("narrow"), server.key("a", role="auditor")
    recipe = {"name": "own", "tier": "gvisor", "steps": [{"type": "ENV", "args": ["WHOSE", "a's"]}]}
    made = server.expect(201, "POST", "/v1/templates", recipe, key=a)

    for reference in ("own", made["template_id"]):
        assert server.run("echo $WHOSE", template=reference, key=a)["stdout"] == "a's\n"
        server.expect(404, "POST", "/v1/sandboxes", {"template": reference}, key=b)
        server.expect(404, "POST", "/v1/templates", {"name": "copy", "template": reference}, key=b)
        server.expect(404, "DELETE", f"/v1/templates/{reference}", key=b)
    assert server.expect(200, "GET", "/v1/templates", key=b) == {"templates": []}
    assert server.expect(200, "GET", "/v1/templates", key=auditor) == {"templates": [made]}
    server.expect(403, "GET", "/v1/templates?agent=a", key=b)
    server.expect(403, "DELETE", "/v1/templates/own", key=auditor)

    server.expect(204, "PUT", "/v1/uploads/name", b"bytes", key=a)
    assert [server.expect(200, "GET", "/v1/uploads/name", key=key)["present"] for key in (a, b)] == [True, False]
    assert "does not allow other" in server.request("POST", "/v1/templates", {"name": "other"}, key=narrow).message
    assert "does not allow base" in server.request("POST", "/v1/templates", recipe, key=narrow).message


def test_a_removed_template_lasts_as_long_as_its_sandboxes(host, tmp_path):
    before = stored_images(host)
    build(host, "brief:v1", context(tmp_path, "FROM x\nRUN echo here >/brief"), "--from", "small")
    sandbox = host.create(template="brief:v1", tier="container")
    assert ["brief", "v1", "default"] in [
        row.split()[:3] for row in host.cli("template", "list").stdout.decode().split("\n")
    ]

    assert host.cli("template", "remove", "brief").returncode == 0

    host.expect(404, "POST", "/v1/sandboxes", {"template": "brief:v1"})
    assert host.run_in(sandbox, command=["cat", "/brief"])["stdout"] == "here\n"
    assert len(stored_images(host) - before) == 1
    host.kill(sandbox)
    wait_until(lambda: stored_images(host) == before, "the image is removed")


def start_endless_build(server, directory):
    context(directory, "FROM x\nRUN echo running; sleep 600")
    process = server.popen("template", "build", "small", directory, "--from", "small", "--tier", "gvisor")
    assert b"running\n" in iter(process.stderr.readline, b"")
    return process


def test_a_build_ends_with_its_caller(host, tmp_path):
    with start_endless_build(host, tmp_path) as process:
        process.kill()
    wait_until(lambda: not host.sandboxes(), "its sandbox has ended")


def test_nobody_can_enter_a_builds_sandbox(host, tmp_path):
    with start_endless_build(host, tmp_path) as process:
        (building,) = host.sandboxes()
        entry = host.request("POST", f"/v1/sandboxes/{building['sandbox_id']}/run", {"command": ["true"]})
        host.kill(building["sandbox_id"])

    assert (entry.status, process.returncode) == (409, 125)


def test_templates_survive_a_crash_in_a_build(host, tmp_path):
    images = stored_images(host)
    with start_endless_build(host, tmp_path) as process:
        os.kill(host.launcher_pid(), signal.SIGKILL)
        assert process.wait() == 125
    host.process.wait()
    (host.state / "images/stored-unnamed").touch()  # as if it had died just after storing one

    host.start()

    assert stored_images(host) == images
    assert sh(host, "small", "cat kept") == "kept\n"


def test_a_catalog_from_a_later_release_is_left_alone(make_server):
    server = make_server()
    server.stop()
    (server.state / "data/templates.json").write_text('{"format": 2}')

    done = server.cli("serve")

    assert done.returncode != 0
    assert b"templates.json in the state directory: its format" in done.stderr
