"""Write the tables of keys and defaults, release by release, that stand in where a package's files can't be read.

Usage: .venv/bin/python scripts/framework_tables.py [--cache FOLDER] PACKAGE [VERSION...]

The table is rebuilt from the releases that it lists and those given. Their wheels are downloaded, never imported.
For a package that is not on PyPI nothing is downloaded: check each release out as FOLDER/PACKAGE-VERSION.
Before adding a release, compare its validation with the framework's rules: a release in the table is judged as known.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from packaging.version import Version

from rldoctor.core.frameworks import frameworks
from rldoctor.job.reading.definitions import Source

READERS = [framework.part("reader") for framework in frameworks().values()]
SOURCES = {source.package: source for reader in READERS for source in getattr(reader, "SOURCES", ())}
PLATFORMS = ["manylinux1_x86_64", "manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 40))]
WHEEL_OPTIONS = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", "--ignore-requires-python"]


def unpacked(source: Source, version: str, cache: Path) -> Path:
    package = source.package
    home = cache / f"{package}-{version}"
    if not (home / source.folder_name).is_dir():
        if not source.on_pypi:
            sys.exit(f"{source.title} is not on PyPI. Check its tag for {version} out as {home}, and give --cache.")
        with tempfile.TemporaryDirectory() as folder:
            options = [*WHEEL_OPTIONS, *(f"--platform={platform}" for platform in PLATFORMS), "-d", folder]
            subprocess.run(
                [sys.executable, "-m", "pip", "download", "-q", *options, f"{package}=={version}"], check=True
            )
            with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                wheel.extractall(home, [name for name in wheel.namelist() if name.endswith((".py", ".yaml"))])
    return home / source.folder_name


def spans_of(source: Source, releases: list[str], cache: Path) -> dict[str, dict[str, list[list[Any]]]]:
    groups: dict[str, dict[str, list[list[Any]]]] = {}
    for index, version in enumerate(releases):
        folder = unpacked(source, version, cache)
        for name in source.groups(folder):
            for key, default in (source.read(folder, name) or {}).items():
                spans = groups.setdefault(name, {}).setdefault(key, [])
                if spans and spans[-1][1] == index - 1 and repr(spans[-1][2]) == repr(default):
                    spans[-1][1] = index
                else:
                    spans.append([index, index, default])
    return groups


def as_text(releases: list[str], groups: dict[str, dict[str, Any]]) -> str:
    """One key a line, so that a new release shows as a small change."""
    blocks = [
        f"{json.dumps(name)}: {{\n"
        + ",\n".join(f" {json.dumps(key)}: {json.dumps(spans, separators=(',', ':'))}" for key, spans in keys.items())
        + "}"
        for name, keys in sorted(groups.items())
    ]
    return f'{{"releases": {json.dumps(releases)},\n"groups": {{\n' + ",\n".join(blocks) + "}}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cache", type=Path, help="keeps the unpacked releases, as PACKAGE-VERSION")
    parser.add_argument("package", choices=sorted(SOURCES))
    parser.add_argument("versions", nargs="*")
    arguments = parser.parse_args()
    path = SOURCES[arguments.package].table
    listed = json.loads(path.read_bytes())["releases"] if path.exists() else []
    releases = sorted({*listed, *arguments.versions}, key=Version)
    with tempfile.TemporaryDirectory() as scratch:
        groups = spans_of(SOURCES[arguments.package], releases, arguments.cache or Path(scratch))
    path.write_text(as_text(releases, groups))


if __name__ == "__main__":
    main()
