"""./dev manual: copies the settings of docs/configuration.md into the man page and the example file."""

import re
from pathlib import Path
from typing import NamedTuple

from harness.support import ROOT

MAN_PAGE = ROOT / "deploy/hms-guard.1"
EXAMPLE = ROOT / "deploy/hms-guard.conf"


class Setting(NamedTuple):
    name: str
    value: str
    default: str
    #: A rule's action has none.
    meaning: str = ""


def groups() -> dict[str, list[Setting]]:
    """The manual's settings under each heading, as plain text."""
    text = (ROOT / "docs/configuration.md").read_text().split("\n## Settings\n")[1]
    text = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", text)
    found = {}
    for section in text.split("\n### ")[1:]:
        rows = re.findall(r"^\| (`.*) \|$", section, re.MULTILINE)
        found[section.splitlines()[0]] = [Setting(*row.replace("`", "").split(" | ")) for row in rows]
    return found


def man_page() -> str:
    lines = []
    for heading, settings in groups().items():
        lines.append(f".SS {heading}")
        for name, value, default, meaning in settings:
            lines += [".TP", f'.BI {name} " {value.replace(", ", "|")}"'.replace("-", r"\-")]
            lines.append(f"{meaning or 'What to do with calls judged ' + name.removeprefix('rule-')}.")
            if default not in ("", "default"):
                lines.append(f"Default: {default}.".replace("-", r"\-"))
    text = MAN_PAGE.read_text()
    return "\n".join([text[: text.index("\n.SS ")], *lines, text[text.index(".SH SIGNALS") :]])


def example() -> str:
    """Each setting keeps its line, and gets a new comment above it."""
    text = EXAMPLE.read_text()
    for name, value, _, meaning in (each for group in groups().values() for each in group if each.meaning):
        comment = re.search(rf"(^# .*\n)+(?=#?{name} =)", text, re.MULTILINE)
        assert comment, f"add {name} to {EXAMPLE}, below a comment"
        choices = f": {value}" if ", " in value and value != "true, false" else ""
        end = ", such as:" if comment[0].endswith("such as:\n") else "."
        text = f"{text[: comment.start()]}# {meaning}{choices}{end}\n{text[comment.end() :]}"
    return text


def generated() -> dict[Path, str]:
    return {MAN_PAGE: man_page(), EXAMPLE: example()}


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
