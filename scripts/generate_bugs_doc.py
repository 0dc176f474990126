"""Write docs/bugs.md from the built-in bug files."""

import itertools
from pathlib import Path

from rldoctor.bugs import Bug, bug_entries, reviewed_release
from rldoctor.bugs.pages import EFFECTS
from rldoctor.core.frameworks import frameworks

TARGET = Path(__file__).resolve().parents[1] / "docs" / "bugs.md"
HEADER = "| id and report | releases | bug | the job |\n|---|---|---|---|"
INTRODUCTION = """\
# Known bugs

The `bugs` check holds your job's settings and installed releases against this list:

```sh
rldoctor check --level static --only bugs --script job.sh
```

It names each bug that the job meets, with the workaround in the job's own spelling and the smallest upgrade that fits
your other packages. Where the package's source is installed, it looks for the faulty code there, so a patched copy
draws nothing. A bug in **bold** breaks every job that meets it, and fails the check. The others warn, and so does any
bug in a checkout or a development build. One that seldom strikes a job like yours is only `info`. `--ignore ID`
silences a bug, and `rldoctor describe ID` prints it in full.

This page is made by `python scripts/generate_bugs_doc.py` from the [bug files](bug-files.md); edit those.
"""


def row(bug: Bug) -> str:
    title = f"**{bug.title}**" if bug.certain else bug.title
    releases = " ".join(f"`{one}`" for one in bug.affects)
    return f"| [{bug.id}]({bug.report}) | {releases} | {title} | {EFFECTS[bug.effect]} |"


def section(framework: str, bugs: list[Bug]) -> str:
    bugs.sort(key=lambda bug: (list(EFFECTS).index(bug.effect), bug.id))
    heading = ["## Any job", ""]
    if framework:
        heading = [f"## {frameworks()[framework].title}", "", f"Read up to release {reviewed_release(framework)}.", ""]
    return "\n".join([*heading, HEADER, *map(row, bugs), ""])


def document() -> str:
    groups = itertools.groupby((entry.bug for entry in bug_entries()), key=lambda bug: bug.framework)
    return "\n".join([INTRODUCTION, *(section(framework, list(bugs)) for framework, bugs in groups)])


if __name__ == "__main__":
    TARGET.write_text(document(), encoding="utf-8")
