"""The docs' links lead somewhere, their examples are valid, and the tests that they cite exist."""

import re
import subprocess
import sys
import textwrap

from harness import FUMEHOOD, REPO

PAGES = [*REPO.glob("*.md"), *REPO.glob("docs/*.md")]
SECURITY = REPO / "docs/security.md"
TIERS = ["gvisor", "microvm", "container", "isolate"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text())]
    broken = []
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.name}: {link}")
    assert links and broken == []


def configurations():
    """Each YAML example as a whole file, but for the price list and the part of a `cluster` section."""
    for page in PAGES:
        for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S):
            if block.startswith("from:"):
                for source in re.split(r"^(?=from:)", block, flags=re.M)[1:]:
                    source += "" if "inject:" in source else "inject: [{host: example.com, basic: user}]\n"
                    yield page, "secrets:\n  example:\n" + textwrap.indent(source, "    ")
            elif not block.startswith(("currency:", "cluster:\n  storage:")):
                yield page, block


def test_the_examples_of_configuration_are_valid(tmp_path):
    examples, file = list(configurations()), tmp_path / "config.yaml"
    for page, text in examples:
        file.write_text(text)
        done = subprocess.run([FUMEHOOD, "policy", "check", file], capture_output=True, text=True)
        assert done.returncode == 0, f"{page.name}: {done.stderr}"
    assert examples


def test_the_security_page_cites_real_tests():
    rows = "\n".join(re.findall(r"^\|.*", SECURITY.read_text(), re.M))
    cited = set(re.findall(r"`([a-z0-9]+(?:_[a-z0-9]+){2,})`", rows))
    defined = {name for path in REPO.glob("tests/**/*.py") for name in re.findall(r"def test_(\w+)", path.read_text())}
    assert cited and cited - defined == set()


def claims():
    """Each "yes" in the table of tests by tier, as (guarantee, test, tier)."""
    text = SECURITY.read_text()
    assert "| | Test | " + " | ".join(f"`{tier}`" for tier in TIERS) + " |" in text
    for guarantee, file, name, cells in re.findall(r"^\| (G\d) \| (\w+): `(\w+)` \|((?:[^|\n]*\|){4})$", text, re.M):
        for tier, cell in zip(TIERS, cells.split("|")[:-1], strict=True):
            assert cell.strip() in ("", "yes")
            if cell.strip():
                yield guarantee, f"tests/e2e/test_{file}.py::test_{name}", tier


def cases(files):
    """What pytest runs of those files, and expects to pass, as (test, tier)."""
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "not (skip or skipif or xfail)", *files]
    for line in subprocess.check_output(command, cwd=REPO, text=True).splitlines():
        test, _, parameters = line.removesuffix("]").partition("[")
        named = ["isolate"] if test.startswith("tests/e2e/test_isolate") else parameters.split("-")
        yield from ((test, tier) for tier in named)


def test_every_guarantee_names_a_test_that_runs_on_each_tier():
    claimed = set(claims())
    real = set(cases(sorted({test.partition("::")[0] for _, test, _ in claimed})))
    guarantees = set(re.findall(r"^\| (G\d) \|", SECURITY.read_text(), re.M))

    assert {(test, tier) for _, test, tier in claimed} - real == set()
    assert len(guarantees) == 9
    assert {(each, tier) for each, _, tier in claimed} == {(each, tier) for each in guarantees for tier in TIERS}


def test_the_lists_for_the_emulated_host_name_real_tests():
    lines = [line for path in REPO.glob("tests/kvm/*.txt") for line in path.read_text().splitlines()]
    for line in lines:
        file, _, name = line.removeprefix("--deselect=").partition("[")[0].partition("::")
        assert (REPO / file).exists() and (not name or f"def {name}(" in (REPO / file).read_text()), line
    assert lines
