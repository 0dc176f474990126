"""Confirm the known bugs' marks in released source: present inside each range, and absent just outside it.

Usage: .venv/bin/python scripts/confirm_bugs.py FOLDER [ID_PREFIX...]

The releases at the edges of each range are downloaded with pip, and their Python and YAML files are kept in FOLDER as
NAME/VERSION. Any other release that FOLDER holds is tested too. A wheel of vLLM is several hundred megabytes.
For a framework that is not on PyPI, and for DeepSpeed, which has no wheels, nothing is downloaded: check each of its
tags out there first.
"""

import functools
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from rldoctor.bugs import Bug, Range, bug_entries
from rldoctor.core.frameworks import installable


def pip(*arguments: str) -> str:
    command = [sys.executable, "-m", "pip", *arguments, "--ignore-requires-python", "--only-binary", ":all:"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True).stdout


@functools.cache
def releases(folder: Path, package: str) -> list[Version]:
    if installable(package) != package or package == "deepspeed":
        return sorted(Version(tag.name) for tag in (folder / package).iterdir())
    listed = pip("index", "versions", package).partition("Available versions:")[2].partition("\n")[0]
    return sorted(Version(text) for text in listed.split(",") if "+" not in text)


def source(folder: Path, package: str, version: Version) -> Path:
    target = folder / package / str(version)
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            pip("download", "--no-deps", "--dest", scratch, f"{package}==={version}")
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                names = [name for name in wheel.namelist() if name.endswith((".py", ".yaml"))]
                wheel.extractall(Path(scratch, "files"), names)
            files = Path(scratch, "files")
            next(files.glob("*.data/purelib"), files).rename(target)
    return target


def to_test(folder: Path, span: Range) -> list[Version]:
    known = releases(folder, span.package)
    inside = [version for version in known if span.holds(version)]
    before, after = known[: known.index(inside[0])], known[known.index(inside[-1]) + 1 :]
    kept = [version for version in inside if (folder / span.package / str(version)).exists()]
    return sorted({*before[-1:], *(inside[:1] if span.first else []), *kept, inside[-1], *after[:1]})


def has_marks(bug: Bug, package: str, root: Path) -> bool:
    def read(file: str) -> str:
        return (root / file).read_text(encoding="utf-8") if (root / file).is_file() else ""

    return all(mark.locate(read) for mark in bug.marks if mark.package == package)


def faults(bug: Bug, folder: Path) -> Iterator[str]:
    for span in (span for span in bug.affects if any(mark.package == span.package for mark in bug.marks)):
        if absent := [
            bound for bound in (span.first, span.fixed) if bound and bound not in releases(folder, span.package)
        ]:
            yield f"{span.package} has no release {absent[0]}"
            continue
        for version in to_test(folder, span):
            found = has_marks(bug, span.package, source(folder, span.package, version))
            if found != span.holds(version):
                yield f"{span.package} {version} {'has' if found else 'lacks'} the mark, against {span}"


def main(folder: str, *prefixes: str) -> int:
    bugs = [entry.bug for entry in bug_entries() if entry.id.startswith(prefixes or "")]
    wrong = {bug.id: found for bug in bugs if (found := list(faults(bug, Path(folder))))}
    for bug_id, found in wrong.items():
        print(f"{bug_id}: {'; '.join(found)}")
    marked = sum(bool(bug.marks) for bug in bugs)
    print(f"{marked - len(wrong)} of {marked} bugs with a mark are confirmed; {len(bugs) - marked} have none")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
