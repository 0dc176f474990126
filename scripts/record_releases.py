"""Record what releases ask of each other, for the `packages` check.

Usage: .venv/bin/python scripts/record_releases.py WHEEL...
Get a wheel with `pip download --no-deps NAME==VERSION`.
"""

import email
import json
import sys
import zipfile

from packaging.utils import canonicalize_name
from packaging.version import Version

from rldoctor.plugin import frameworks
from rldoctor_checks.packages.demands import watched_requirements


def main(wheels: list[str]) -> None:
    by_distribution = {framework.distribution: framework for framework in frameworks().values()}
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            (name,) = (name for name in archive.namelist() if name.partition("/")[2] == "METADATA")
            metadata = email.message_from_bytes(archive.read(name))
        path = by_distribution[canonicalize_name(metadata["Name"])].data("") / "requirements.json"
        releases = json.loads(path.read_text()) if path.exists() else {}
        releases[metadata["Version"]] = watched_requirements(metadata.get_all("Requires-Dist", []))
        # A line for each release, so that a change reads well in a diff.
        rows = [f' "{version}": {json.dumps(releases[version])}' for version in sorted(releases, key=Version)]
        path.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
