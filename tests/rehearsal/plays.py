"""Write a small project, rehearse it, and make sure that none of its files changed."""

import sys

import rldoctor

# For programs that need no framework: they use the toolkit themselves.
TOOLKIT = "from rldoctor.probes import rehearsal\n"


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_mode) for path in (folder, *folder.rglob("*"))}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def rehearse(folder, files, python=sys.executable, **options):
    write(folder, {"job.sh": "python train.py\n", **files})
    script = folder / "job.sh"
    script.write_text(f"cd {folder}\n{script.read_text()}")
    before = snapshot(folder)
    (result,) = rldoctor.check(script=script, python=python, rehearse=True, only="rehearsal", **options).checks
    assert snapshot(folder) == before
    print(*result.findings, *result.details, result.data.get("traceback", ""), sep="\n")
    return result


def causes(result, severity="fail"):
    return [finding.cause for finding in result.findings if finding.severity == severity]


def place(result):
    """The file's name and the line that the first finding points at."""
    evidence = result.findings[0].evidence[0]
    return evidence.file.rpartition("/")[2], evidence.line
