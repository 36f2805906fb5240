"""Commands of the manual, run as they are printed, and the files that are made from it."""

import json
import os
import re
import subprocess

import pytest
import yaml

from harness import manual
from harness.audit_log import AuditLog, location
from harness.guard import guard_environment
from harness.packets import Network, write_pcap
from harness.support import PATIENCE, ROOT
from harness.tables import iceberg_table


def block(page, language, holding):
    text = (ROOT / "docs" / page).read_text()
    (found,) = [each for each in re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL) if holding in each]
    return found


@pytest.fixture
def shell(binary, tmp_path):
    def run(script):
        environment = guard_environment({"PATH": f"{binary.absolute().parent}:{os.defpath}"})
        command = ["bash", "-eo", "pipefail", "-c", script]
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE
        )

    return run


def test_the_man_page_and_the_example_describe_the_settings_as_the_manual_does():
    for path, content in manual.generated().items():
        assert path.read_text() == content, "edit docs/configuration.md, and run ./dev manual"


def test_the_roll_outs_list_has_only_culprits_and_suspects(shell, tmp_path):
    log = AuditLog(mode="shadow")
    log.commits(1, 2)
    log.stale_write(location(2), location(1))
    for rule in ("regressed", "forked", "restored"):
        log.regressed(location(1), [location(2)], rule=rule, user="noticed")
    for rule in ("conflict", "fence-timeout", "no-leader", "regressed", "unchecked", "resent-commit"):
        log.add(verdict="block", rule=rule, user="stopped")
    log.save(tmp_path / "audit.jsonl")

    done = shell(block("rollout.md", "sh", "suspects"))
    assert done.returncode == 0, done.stderr
    users = [json.loads(line.split(maxsplit=1)[1])[-1] for line in done.stdout.splitlines()]
    assert sorted(users) == ["hook", "janitor"]


@pytest.mark.parametrize("writes_back", [False, True])
def test_the_ci_job_fails_a_client_that_writes_back_and_loses_no_race(binary, shell, tmp_path, writes_back):
    network = Network()
    client = network.connect()
    table = client.read(client.alter(client.read(iceberg_table("sales")).committed()))
    if writes_back:
        client.alter(table.touched())
    write_pcap(tmp_path / "metastore.pcap", network.segments)

    (job,) = yaml.safe_load(block("replay.md", "yaml", "jobs:"))["jobs"].values()
    (step,) = [step for step in job["steps"] if step.get("name") == "Judge the traffic"]
    assert shell(step["run"]).returncode == writes_back
    assert shell("hms-guard replay metastore.pcap").returncode == 0
