"""The browser template, on gVisor. Most tests share one sandbox, whose Chromium started in a pool."""

import base64
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import CACHE, FUMEHOOD, REPO, Server, wait_until
from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import expect, sync_playwright
from screens import GREEN, await_pool, events_named, pages_visited, picture, picture_in, small_web, traffic_of
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with small_web() as (shop, thief, config):
        config["agents"]["blind"] = {"actions": ["run"]}
        config["pools"] = [{"template": "browser", "tier": "gvisor", "size": 1}]
        server = Server(tmp_path_factory.mktemp("browser"), config).start()
        try:
            await_pool(server)
            key = server.key("shopper")
            sandbox = server.create(template="browser", key=key, timeout=1800)
            url = server.expect(200, "POST", f"/v1/sandboxes/{sandbox}/cdp", key=key)["url"]
            yield SimpleNamespace(server=server, key=key, sandbox=sandbox, url=url, shop=shop, thief=thief)
        finally:
            for each in server.sandboxes():
                server.kill(each["sandbox_id"])
            server.stop()


@pytest.fixture
def page(world):
    with sync_playwright() as playwright:
        browser = playwright.chromium.connect_over_cdp(world.url, timeout=PATIENCE_MS)
        page = browser.contexts[0].new_page()
        page.set_default_timeout(PATIENCE_MS)
        yield page
        page.close()
        browser.close()


@pytest.fixture
def browse(world):
    def run(*words, status=0):
        result = world.server.run_in(world.sandbox, command=["browse", *words], key=world.key)
        assert result["exit_code"] == status, result
        return result["stderr" if status else "stdout"]

    return run


def test_a_pooled_browser_ran_before_its_claim_and_makes_no_traffic(world):
    started = world.server.run_in(world.sandbox, "stat -c %.3Y /tmp/.screen/profile/SingletonLock")["stdout"]
    assert float(started) * 1000 < events_named(world.server, world.sandbox, "sandbox.start")[0]["time"]
    assert picture_in(world.server.run_in(world.sandbox, "browse screenshot")).width == 1280
    assert traffic_of(world.server, world.sandbox) == []


def test_playwright_opens_an_inspected_site_without_a_warning(world, page):
    reply = page.goto("https://shop.test/?key=private#part")
    assert reply.status == 200 and page.title() == "Shop"
    assert "fumehood" in reply.security_details()["issuer"]
    assert picture(page.screenshot()).getpixel((600, 400)) == GREEN
    page.get_by_text("Sign in").click()
    expect(page).to_have_title("Login", timeout=PATIENCE_MS)

    wait_until(lambda: "https://shop.test/login" in pages_visited(world.server, world.sandbox), "the page is recorded")
    assert "https://shop.test/" in pages_visited(world.server, world.sandbox)
    assert "private" not in json.dumps(events_named(world.server, world.sandbox, "browser.page"))
    for code, observer in (("browser.page", "guest"), ("screen.connect", "host"), ("http.request", "host")):
        event = events_named(world.server, world.sandbox, code)[-1]
        assert (event["unmapped"]["observer"], event["actor"]["app_name"]) == (observer, "shopper")


def test_a_certificate_from_anybody_else_is_still_refused(world, page):
    script = """openssl req -x509 -newkey ec -pkeyopt group:P-256 -nodes -subj /CN=localhost -keyout k -out c 2>&1
        setsid openssl s_server -quiet -www -key k -cert c -accept 8443 &>/dev/null &
        until curl -sk https://localhost:8443 >/dev/null; do sleep 0.1; done"""
    assert world.server.run_in(world.sandbox, script, cwd="/tmp")["exit_code"] == 0
    with pytest.raises(PlaywrightError, match="ERR_CERT_AUTHORITY_INVALID"):
        page.goto("https://localhost:8443/")


def test_a_form_posted_to_a_host_that_is_not_allowed_never_arrives(world, page):
    page.goto(f"http://shop.test/leaky#{world.thief.address}")
    page.fill("#card", "4111-1111")
    page.click("button")
    expect(page.locator("#state")).to_contain_text("fulfilled,rejected", timeout=PATIENCE_MS)

    def refused():
        events = [each for each in traffic_of(world.server, world.sandbox) if each["action"] == "Denied"]
        return {each.get("query", {}).get("hostname") or each["dst_endpoint"].get("ip") for each in events}

    wait_until(lambda: {"thief.test", world.thief.address} <= refused(), "both refusals are recorded")
    assert world.shop.posted == [b"4111-1111"]
    assert (world.thief.connections, world.thief.posted) == (0, [])


def test_a_download_comes_out_only_as_a_declared_output(world, page, tmp_path):
    page.goto("https://shop.test/files")
    with page.expect_download() as coming:
        page.click("a")
    with pytest.raises(PlaywrightError):
        coming.value.save_as(tmp_path / "report.csv")
    assert list(tmp_path.iterdir()) == []

    (event,) = wait_until(lambda: events_named(world.server, world.sandbox, "browser.download"), "it is recorded")
    (resource,) = event["web_resources"]
    assert (resource["url_string"], resource["name"]) == ("https://shop.test/report", "report.csv")
    world.server.run_in(world.sandbox, "until test -e Downloads/report.csv; do sleep 0.1; done")
    copied = world.server.expect(200, "POST", f"/v1/sandboxes/{world.sandbox}/copy", {"outputs": ["Downloads"]})
    assert copied["outputs"] == {"Downloads/report.csv": base64.b64encode(b"a,b\n1,2\n").decode()}


def test_browse_fills_in_a_form(world, browse):
    assert browse("goto", "shop.test") == "https://shop.test/\nShop\n"
    assert picture_in(world.server.run_in(world.sandbox, "browse screenshot")).getpixel((600, 400)) == GREEN
    assert browse("click", "text=sign in") == "https://shop.test/login\nLogin\n"
    assert '<input name="who"' in browse("html")
    browse("type", "input[name=who]", "Zoë")
    assert browse("press", "Enter") == "https://shop.test/hello?who=Zo%C3%AB\nHello\n"
    assert browse("text") == "who=Zo%C3%AB\n"
    assert pages_visited(world.server, world.sandbox)[-1] == "https://shop.test/hello"

    actions = [each["unmapped"]["details"] for each in events_named(world.server, world.sandbox, "screen.action")]
    assert [each["action"] for each in actions[-5:]] == ["click", "html", "type", "press", "text"]
    assert actions[-1]["command_id"] == events_named(world.server, world.sandbox, "command.start")[-1]["process"]["uid"]


def test_browse_says_what_went_wrong(browse):
    assert "usage: browse goto URL" in browse("goto", status=1)
    assert "ERR_NAME_NOT_RESOLVED" in browse("goto", "https://thief.test/", status=1)
    browse("goto", "https://shop.test/alert")
    assert "not a valid selector" in browse("click", "a[", status=1)
    assert "not a field that takes text" in browse("type", "button", "x", status=1)
    assert "there is no key Any" in browse("press", "Any", status=1)
    browse("click", "button")
    assert browse("text") == "done\n"


def test_only_its_own_token_opens_the_browser(world):
    def status(url, **options):
        try:
            with connect(url, proxy=None, open_timeout=120, **options) as socket:
                socket.send(json.dumps({"id": 1, "method": "Browser.getVersion"}))
                assert "Chrome" in json.loads(socket.recv())["result"]["product"]
            return 101
        except InvalidStatus as refusal:
            return refusal.response.status_code

    server, path = world.server, f"/v1/sandboxes/{world.sandbox}/cdp"
    bare, token = world.url.split("?token=")
    plain = server.create(key=world.key)
    assert status(server.cli("cdp", world.sandbox).stdout.decode().strip()) == 101
    assert status(bare) == status(f"{bare}?token={token[:-1]}") == 401
    assert status(world.url.replace(world.sandbox, plain)) == 401
    assert status(world.url, origin="https://shop.test") == 403
    assert len(events_named(server, world.sandbox, "key.refuse")) == 2
    assert token not in json.dumps(server.events())

    assert "WebSocket" in server.request("GET", f"{path}?token={token}", tcp=True).message
    assert server.request("POST", path, tcp=True).status == 401
    assert server.request("POST", path, key=server.key("stranger")).status == 404
    assert "use the template browser" in server.request("POST", f"/v1/sandboxes/{plain}/cdp").message
    assert b"use the template desktop" in server.cli("view", world.sandbox).stderr
    server.kill(plain)


def test_a_screen_needs_the_desktop_action(world):
    key, command = world.server.key("blind"), {"command": ["true"], "tier": "gvisor"}
    assert world.server.run(key=key, **command)["exit_code"] == 0
    refusal = world.server.request("POST", "/v1/run", command | {"template": "browser", "limits": {"pids": 999}}, key)
    assert refusal.status == 403 and "desktop" in refusal.message and "agents.blind" in refusal.message


def test_the_next_sandbox_has_none_of_the_cookies(world, browse):
    browse("goto", "https://shop.test/hello?who=first")
    browse("goto", "https://shop.test/cookie")
    assert browse("text") == "cookie: who=first\n"

    script = "browse goto https://shop.test/cookie && browse text && ls Downloads && browse goto shop.test/report"
    result = world.server.run(script, template="browser", key=world.key, timeout=280)
    assert result["exit_code"] == 0 and "cookie: None\n" in result["stdout"] and "report.csv" not in result["stdout"]
    assert result["outputs"] == {} and result["blocked"] == []
    assert pages_visited(world.server, result["sandbox_id"])[0] == "https://shop.test/cookie"
    assert len(events_named(world.server, result["sandbox_id"], "browser.download")) == 1


def test_the_example(world, tmp_path):
    env = {"FUMEHOOD_URL": f"http://127.0.0.1:{world.server.port}", "FUMEHOOD_API_KEY": world.key}
    done = subprocess.run(
        [sys.executable, REPO / "examples/browser_playwright.py", "https://shop.test/"],
        env=env | {"PATH": str(FUMEHOOD.parent)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Title: Shop" in done.stdout
    assert picture((tmp_path / "page.png").read_bytes()).getpixel((600, 400)) == GREEN


def test_a_browser_that_dies_starts_again(world, browse):
    script = "pkill -9 -x chromium; while pgrep -x -r R,S,D chromium; do sleep 0.1; done"
    assert world.server.run_in(world.sandbox, script)["exit_code"] == 0
    assert browse("goto", "https://shop.test/") == "https://shop.test/\nShop\n"


def test_all_its_traffic_was_the_pages(world):
    """By now the browser has been running for as long as these tests."""
    events = traffic_of(world.server, world.sandbox)
    goals = [each.get("query") or each["dst_endpoint"] for each in events]
    assert {goal.get("hostname") or goal["ip"] for goal in goals} <= {"shop.test", "thief.test", world.thief.address}


def test_an_absent_template_names_its_command(make_server):
    with tempfile.TemporaryDirectory(dir=CACHE / ".work") as folder:  # hard links need the same file system
        cache = Path(folder)
        cache.chmod(0o755)
        (cache / "templates").mkdir()
        subprocess.run(["cp", "-al", CACHE / "engines", cache], check=True)
        subprocess.run(["cp", "-al", *CACHE.glob("templates/base*"), cache / "templates"], check=True)
        server = make_server(env={"FUMEHOOD_CACHE_DIR": folder})
        for template in ("browser", "desktop"):
            assert (
                f"run: sudo fumehood setup {template}" in server.cli("create", "--template", template).stderr.decode()
            )
