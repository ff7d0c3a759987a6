"""docs/openapi.yaml against the server: the same routes, parameters, request fields and replies."""

import io
import re
import tarfile

import jsonschema
import pytest
import yaml
from harness import REPO, wait_until
from openapi_spec_validator import validate

DOCUMENT = yaml.safe_load((REPO / "docs/openapi.yaml").read_text())
OPERATIONS = {
    operation["operationId"]: operation | {"method": method.upper(), "path": path}
    for path, methods in DOCUMENT["paths"].items()
    for method, operation in methods.items()
}
STRANGER = "a-name-like-no-other-at-all"


def resolve(schema):
    """Without references, and closed, so that a field that is not documented fails."""
    if isinstance(schema, list):
        return [resolve(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        _, _, kind, name = schema["$ref"].split("/")
        return resolve(DOCUMENT["components"][kind][name])
    closing = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    return {name: resolve(value) for name, value in schema.items()} | closing


def json_schema(part):
    return resolve(part).get("content", {}).get("application/json", {}).get("schema")


def path_of(operation, id="x"):
    return re.sub(r"{\w+}", id, operation["path"])


def choices(reply):
    assert reply.status == 400 and STRANGER in reply.message, reply.body
    return set(re.findall(r"\w+", reply.message.partition("the choices are")[2]))


def test_the_document_is_valid():
    validate(DOCUMENT)


def test_it_has_every_route():
    table = re.findall(r'{"([A-Z]+)",\s*{(".*?")}', (REPO / "src/api/native/routes.c").read_text())
    routes = {(method, "/" + "/".join(re.findall(r'"(.*?)"', path))) for method, path in table}
    other_protocols = {("GET", "/console"), ("GET", "/console/*"), ("POST", "/mcp")}
    assert {(each["method"], path_of(each, "*")) for each in OPERATIONS.values()} == routes - other_protocols


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_server_takes_what_is_documented_and_no_more(server, name):
    operation = OPERATIONS[name]
    method, path = operation["method"], path_of(operation)
    in_query = {each["name"] for each in operation.get("parameters", []) if each["in"] == "query"}
    assert choices(server.request(method, f"{path}?{STRANGER}=1")) == in_query
    assert (server.request(method, f"{path}?{STRANGER}=1", tcp=True).status != 401) == (operation.get("security") == [])
    if schema := json_schema(operation.get("requestBody", {})):
        assert choices(server.request(method, path, {STRANGER: 1})) == set(schema["properties"])


def test_replies_are_as_documented(make_server):
    server, called, wrong = make_server(), set(), []

    def call(name, body=None, id="", key=None, status=None):
        operation = OPERATIONS[name]
        if isinstance(body, dict):
            jsonschema.validate(body, json_schema(operation["requestBody"]))
        reply = server.request(operation["method"], path_of(operation, id), body, key=key)
        documented = resolve(operation["responses"]["default" if status else str(reply.status)])
        assert reply.status == (status or reply.status), reply.body
        assert list(documented.get("content", [])) == [reply.headers.get_content_type()][: len(reply.body)]
        called.add(name)
        if schema := json_schema(documented):
            wrong.extend(
                f"{name}: {each.message}" for each in jsonschema.Draft202012Validator(schema).iter_errors(reply.json())
            )
            return reply.json()

    gvisor = {"tier": "gvisor", "timeout": "5m"}
    script = r"printf '\xff'; printf '\xff' >&2; ln -s /etc link; echo >out; curl -s refused.example.test 2>/dev/null"
    result = call("run", gvisor | {"command": ["bash", "-c", script], "outputs": ["out", "link", "absent"]})
    assert all(result[name] for name in ("refusals", "withheld", "outputs", "missing_outputs", "stderr_base64"))
    call("run", {"command": []}, status=400)

    call("createVolume", {"name": "data", "size": "16M"})
    sandbox = call("createSandbox", gvisor | {"standby_after": "4m"})["sandbox_id"]
    call("runInSandbox", {"language": "python", "code": "inputs", "inputs": [1], "timeout": 120}, sandbox)
    call("copy", {"files": {"a": "YQ=="}, "outputs": ["a"]}, sandbox)
    wait_until(lambda: call("listSamples", id=sandbox)["samples"], "there is a sample")
    checkpoint = call("createCheckpoint", {"name": "one"}, sandbox)["checkpoint_id"]
    call("rollBack", {"checkpoint": "one"}, sandbox)
    call("killSandbox", id=call("fork", {"count": 1}, sandbox)["sandboxes"][0]["sandbox_id"])
    for name in "pause", "getSandbox", "resume":
        call(name, id=sandbox)
    call("listChanges", id=call("createSandbox", {"tier": "microvm", "files": {"a": "YQ=="}})["sandbox_id"])
    desktop = call("createSandbox", gvisor | {"template": "desktop"})["sandbox_id"]
    call("shareDesktop", {"control": False}, desktop)
    call("killSandbox", id=desktop)
    browser = call("createSandbox", gvisor | {"template": "browser"})["sandbox_id"]
    call("shareBrowser", {}, browser)
    call("killSandbox", id=browser)

    tarfile.open(fileobj=(archive := io.BytesIO()), mode="w").close()
    call("upload", archive.getvalue(), "empty")
    call("getUpload", id="empty")
    call("buildTemplate", {"name": "mine", "template": "base", "steps": [{"type": "ENV", "args": ["A", "1"]}]})

    approver = call("createKey", {"agent": "people", "role": "approver", "user": "ann", "expires_in": "1d"})
    good, bad = (call("propose", gvisor | {"command": [word]})["id"] for word in ("true", "false"))
    call("approve", id=good, key=approver["key"])
    call("deny", id=bad, key=approver["key"])
    call("runProposal", id=good)
    call("getApproval", id=good)
    call("openSession", {"user": "ann"})
    tested = {"agent": "a", "user": "ann", "boundary": "gvisor", "template": "base", "policy_sha256": "0" * 64}
    call("recordTest", tested | {"passed": 1, "failed": 0, "skipped": 0})
    call("reloadPolicy")
    call("getVolume", id="data")
    for name, operation in OPERATIONS.items():
        if operation["method"] == "GET" and "{" not in operation["path"]:
            call(name)
    call("revokeKey", id=approver["id"])
    for name, id in ("removeCheckpoint", checkpoint), ("removeTemplate", "mine"), ("removeVolume", "data"):
        call(name, id=id)
    assert not wrong, "\n".join(wrong)
    assert called == {name for name, operation in OPERATIONS.items() if "101" not in operation["responses"]}
