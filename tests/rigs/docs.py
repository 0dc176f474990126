"""Install the examples of a docs page, as a reader would."""

import re
import subprocess
import sys
from pathlib import Path

from .doctor import ROOT


def install_example(page, folder):
    """Write each code block that starts with a file's name, and build them with pip. Gives the variables to use."""
    source, site = Path(folder, "source"), Path(folder, "site")
    for text, name in re.findall(r"```\w+\n(# (\S+\.\w+)\n.*?)```", (ROOT / "docs" / page).read_text(), re.S):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(text)
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, source], check=True)
    return {"PYTHONPATH": str(site)}
