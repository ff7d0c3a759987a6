"""The five limits on cgroup v2. Each hog has a bound of its own, a few times the limit."""

import time
from pathlib import Path


def host_cpu_seconds():
    fields = dict(line.split() for line in Path("/sys/fs/cgroup/cpu.stat").read_text().splitlines())
    return int(fields["usage_usec"]) / 1e6


def test_a_sleeper_ends_at_the_time_limit(tier):
    status, result = tier.run("--", "sleep", "100", timeout="2s")

    assert (status, result["ended_by"]) == (124, "timeout")


def test_busy_loops_get_only_their_share_of_the_cpu(tier):
    spin = "for i in 1 2 3; do (while ((SECONDS < 100)); do :; done) & done; echo spinning; wait"

    with tier.start("--cpus", "0.5", "--", "bash", "-c", spin) as process:
        try:
            assert process.stdout.readline() == "spinning\n"
            used, began = host_cpu_seconds(), time.monotonic()
            time.sleep(2)
            cpus = (host_cpu_seconds() - used) / (time.monotonic() - began)
            assert process.poll() is None
        finally:
            process.terminate()

    # Unchecked, they would take all of the host's one.
    assert cpus < 0.8


def test_a_memory_hog_ends_as_out_of_memory(tier):
    hold = "dd if=/dev/zero of=/dev/null count=1 iflag=fullblock"
    status, result = tier.run("--", "sh", "-c", f"{hold} bs=16M && echo fits && exec {hold} bs=400M")

    assert (status, result["ended_by"], result["stdout"]) == (137, "memory", "fits\n")


def test_a_disk_filler_runs_out_of_space(tier):
    filler = "dd if=/dev/zero of=small bs=1M count=8 && echo fits && dd if=/dev/zero of=big bs=1M count=128"
    status, result = tier.run("--", "sh", "-c", filler)

    assert (status, result["ended_by"], result["stdout"]) == (1, "exit", "fits\n")
    assert "No space left on device" in result["stderr"]


def test_forking_fails_at_the_process_limit(tier):
    forker = """
        for my $count (0 .. 200) {
            my $pid = fork;
            if (!defined $pid) { print "$count $!"; exit 0 }
            if (!$pid) { close STDOUT; close STDERR; sleep 100; exit 0 }
        }
        exit 1;
    """
    status, result = tier.run("--", "perl", "-e", forker)

    assert (status, result["ended_by"]) == (0, "exit"), result
    count, reason = result["stdout"].split(" ", 1)
    assert 16 <= int(count) <= 20
    assert reason == "Resource temporarily unavailable"
