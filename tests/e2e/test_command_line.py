"""The command line and the configuration file, and the texts that must agree with the table of settings."""

import codecs
import re
import shlex
import socket
import subprocess

import pytest

from harness.guard import guard_environment, run_guard
from harness.support import ROOT, free_address

COMMANDS = ["serve", "replay", "history", "repair", "usage", "doctor", "check-config"]
MAN_PAGE = ROOT / "deploy/hms-guard.1"
EXAMPLE = (ROOT / "deploy/hms-guard.conf").read_text()
WITH_SCOPES = EXAMPLE[: EXAMPLE.index("#[scope")] + re.sub(r"#(?! )", "", EXAMPLE[EXAMPLE.index("#[scope") :])


@pytest.fixture(scope="module")
def settings(binary):
    """Each setting's default, or None, by its name."""
    text = run_guard(binary, "serve", "--help-all").stdout
    rows = re.findall(r"^  --([a-z-]+)\S* +.*?(?: \(([^ |]+)\S*\))?$", text, re.MULTILINE)
    found = {name: default or None for name, default in rows if not name.startswith("help")}
    del found["config"]
    assert found["max-message"] == "64MiB" and "rule-stale-pointer" in found
    return found


@pytest.fixture
def check(binary, tmp_path):
    def run(content, *flags, **options):
        path = tmp_path / "hms-guard.conf"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return run_guard(binary, "check-config", *flags, path, **options)

    return run


def man_page_entry(command):
    entries = re.split(r"^\.TP\n\.B (?=[a-z])|^\.SH", MAN_PAGE.read_text().replace("\\-", "-"), flags=re.M)
    return next(entry for entry in entries if entry.startswith(f"{command}\n"))


def test_the_version_is_the_projects(binary):
    version = re.search(r"version: '(.*)'", (ROOT / "meson.build").read_text())[1]
    assert run_guard(binary, "--version").stdout == f"hms-guard {version}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_examples_of_its_own_options(binary, command):
    done = run_guard(binary, command, "--help-all", env=guard_environment({"LC_ALL": "C"}))
    options, examples = done.stdout.split("Examples:\n")
    own = " ".join(re.findall(rf"hms-guard {command} [^|&\n]*", examples))

    assert done.returncode == 0 and own and "?" not in options.splitlines()[1]
    assert set(re.findall(r"--[a-z-]+", own)) <= set(re.findall(r"--[a-z-]+", options))
    if command != "serve":
        listed = set(re.findall(r"^  (--[a-z-]+)", options, re.MULTILINE))
        assert listed == set(re.findall(r"--[a-z-]+", man_page_entry(command)))
    assert f"\n  {command} " in run_guard(binary, "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Commands:"),
        ("srve", "Did you mean serve?"),
        ("--listen 1", "must come before"),
        ("serve", "no metastore is named"),
        ("serve --listen 1 --cluster= --discover-namespace hms", "no metastore is named"),
        ("serve --upstream a", "nowhere to listen"),
        ("serve --upstraem=a", "unknown option --upstraem=a. See 'hms-guard serve --help'"),
        ("serve --listen", "--listen"),
        ("serve guard.conf", "after --config"),
        ("serve --mode loud", "--mode: 'loud' is not a choice. Use enforce or shadow."),
        ("serve --config /", "cannot read the configuration /: Is a directory"),
        ("check-config", "name one configuration file"),
        ("check-config /dev/zero", "larger than 4 MiB"),
        ("check-config absent.conf", "absent.conf: No such file"),
    ],
)
def test_a_wrong_command_line_exits_with_2_and_says_why(binary, arguments, message):
    done = run_guard(binary, *arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


ODD = "a\x1b[2J\nb"


@pytest.mark.parametrize(
    ("arguments", "environment"),
    [
        ([ODD], {}),
        (["serve", f"--{ODD}"], {}),
        (["serve", "--config", f"absent{ODD}"], {}),
        (["serve", "--listen=127.0.0.1:0", "--upstream=127.0.0.1:1", "--audit", f"absent/{ODD}"], {}),
        (["serve", "--listen=127.0.0.1:0", "--upstream=127.0.0.1:1", "--config", f"{ODD}/log.conf"], {}),
        (["check-config", f"{ODD}/wrong.conf"], {}),
        (["check-config", f"{ODD}/empty.conf"], {}),
        (["check-config", "--print", "/dev/null"], {"HMS_GUARD_CLUSTER_PATH": ODD}),
        (["check-config", "/dev/null"], {"HMS_GUARD_TLS_CERTIFICATE": ODD}),
        (["check-config", "/dev/null"], {f"HMS_GUARD_{ODD}": "1"}),
        (["check-config", "/dev/null"], {"HMS_GUARD_MAX_MESSAG\x1b": "1"}),
        (["doctor", "--upstream", "[::1%\x1bc]:1"], {}),
        (["replay", "/dev/null", "--against", "[::1%\x1bc]:1"], {}),
        (["replay", ODD], {}),
        (["history", "a.b", "--audit", ODD], {}),
        (["history", "a.b", "--audit", "/dev/stdin"], {"TMPDIR": f"absent{ODD}"}),
    ],
    ids=ascii,
)
def test_a_name_can_neither_steer_the_terminal_nor_add_a_line(binary, tmp_path, arguments, environment):
    (tmp_path / ODD).mkdir()
    for name, text in {"wrong": "moed = shadow", "empty": "", "log": "audit = absent/log"}.items():
        (tmp_path / ODD / f"{name}.conf").write_text(text)
    done = run_guard(binary, *arguments, cwd=tmp_path, env=guard_environment(environment), input="")
    said = done.stdout + done.stderr
    assert "\\x1b" in said and "\x1b" not in said and "[2J\n" not in said


@pytest.mark.parametrize("flag", ["--listen", "--admin"])
def test_a_port_in_use_is_named_with_its_flag(binary, scripted, flag):
    with socket.create_server(address := free_address()):
        done = run_guard(
            binary, "serve", "--listen", free_address(), "--upstream", scripted.address, flag, address
        )
    assert done.returncode == 2
    assert re.search(rf"{address}: .*in use.*{flag}", done.stderr)


def test_output_that_cannot_be_written_is_an_error(binary):
    with open("/dev/full", "w") as full:
        done = subprocess.run([binary, "--version"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "cannot write to standard output" in done.stderr


def test_check_config_reports_each_mistake_with_its_line(check):
    done = check("[guard]\nlisten = 9084\nupstraem = a\n\nfence-timeout = 30\n")
    first, second = done.stderr.splitlines()

    assert done.returncode == 1
    assert first.endswith("hms-guard.conf:3: unknown setting 'upstraem'. Did you mean upstream?")
    assert "hms-guard.conf:5: fence-timeout: '30' needs a unit" in second


def test_check_config_loads_the_certificates(check):
    done = check("upstream = a\ntls-certificate = absent.pem\n")
    assert done.returncode == 1 and "absent.pem" in done.stderr


def test_an_unknown_variable_is_a_warning(check):
    done = check("upstream = a", env=guard_environment({"HMS_GUARD_IMAGE_TAG": "1"}))
    assert done.returncode == 0 and "HMS_GUARD_IMAGE_TAG is not a setting" in done.stderr


def test_a_running_guard_takes_flags_over_variables_over_its_file(start_guard, scripted, tmp_path):
    (path := tmp_path / "named.conf").write_text("mode = shadow\n")
    named = {"HMS_GUARD_CONFIG": str(path)}
    overridden = {**named, "HMS_GUARD_MODE": "enforce"}

    start_guard(scripted.address, environment=named).wait_for_log("in shadow mode")
    start_guard(scripted.address, environment=overridden).wait_for_log("in enforce mode")
    start_guard(scripted.address, "--mode=shadow", environment=overridden).wait_for_log("in shadow mode")


def each_setting(replacement):
    return re.sub(r"^([a-z-]+) = (.*)$", replacement, WITH_SCOPES, flags=re.MULTILINE)


SAVED = {
    "crlf": WITH_SCOPES.replace("\n", "\r\n"),
    "cr": WITH_SCOPES.replace("\n", "\r"),
    "bom": "\ufeff" + WITH_SCOPES,
    "utf-16": WITH_SCOPES.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + WITH_SCOPES.encode("utf-16-be"),
    "latin-1 comment": ("# caf\xe9\n" + WITH_SCOPES).encode("latin-1"),
    "no last newline": WITH_SCOPES.rstrip(),
    "no section": WITH_SCOPES.replace("\n[guard]", ""),
    "stray spaces": each_setting(" \t\\1\t=\xa0\\2 \xa0"),
    "no spaces": each_setting(r"\1=\2"),
    "quotes": each_setting(r'\1 = "\2"'),
    "curly quotes": each_setting("\\1 = \u201c\\2\u201d"),
    "trailing comments": each_setting(r"\1 = \2  # as agreed"),
    "upper case": each_setting(lambda match: f"{match[1].upper().replace('-', '_')} = {match[2]}"),
    "defaults spelled out": re.sub(r"(?<!such as:\n)^#(?=[a-z])", "", WITH_SCOPES, flags=re.MULTILINE),
}


def test_the_example_reads_the_same_however_it_was_saved(check):
    expected = check(WITH_SCOPES, "--print").stdout

    assert "listen = 0.0.0.0:9084\n" in expected and "tables = sales.*\nmode = enforce\n" in expected
    assert check(EXAMPLE).stdout.endswith(" is valid.\n")
    for how, content in SAVED.items():
        assert check(content, "--print").stdout == expected, how


def test_the_example_has_every_setting(settings):
    guard_section = EXAMPLE[: EXAMPLE.index("## Scopes")]
    assert set(re.findall(r"^#?([a-z-]+) =", guard_section, re.MULTILINE)) == {"format", *settings}


def test_the_manual_has_every_setting_with_its_default(settings):
    text = (ROOT / "docs/configuration.md").read_text().split("## Settings")[1]
    rows = re.findall(r"^\| `([a-z-]+)` \|[^|]*\| `?([^`|]*)`? \|", text, re.MULTILINE)
    assert {name: default or None for name, default in rows} == settings


def test_the_man_page_has_every_command_and_setting(settings):
    text = MAN_PAGE.read_text().replace("\\-", "-")
    rows = re.findall(r'^\.BI (\w[a-z-]+) " .*\n.*\n(?:Default: (.*)\.)?', text, re.MULTILINE)

    assert {name: default or None for name, default in rows} == {
        name: None if default == "default" else default for name, default in settings.items()
    }
    assert all(f"\n.B {command}\n" in text for command in COMMANDS)
    subprocess.run(["mandoc", "-T", "lint", "-W", "warning", MAN_PAGE], check=True)


def complete(binary, *words):
    script = f"""
        source {shlex.quote(str(ROOT / "deploy/completion.bash"))}
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _hms_guard "$1" "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """
    return subprocess.check_output(["bash", "-c", script, "bash", binary, *words], text=True).split()


def test_bash_completes_commands_options_and_choices(binary, settings):
    assert complete(binary, "") == [*COMMANDS, "--help", "--version"]
    assert {f"--{name}" for name in settings} <= set(complete(binary, "serve", "--"))
    assert complete(binary, "serve", "--mode", "") == ["enforce", "shadow"]
    assert complete(binary, "serve", "--fence", "=", "a") == ["auto", "all-tables"]
    assert complete(binary, "serve", "--rule-conflict", "=") == ["default", "block", "audit"]
    assert complete(binary, "replay", "--format", "j") == ["json", "junit"]
    assert complete(binary, "check-config", "--p") == ["--print"]
