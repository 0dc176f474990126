"""Runs in SkyRL's Python: its own parser and validation on each list of arguments, and the traceback of a refusal."""

import json
import sys
import traceback
from pathlib import Path

from skyrl.train.config import SkyRLTrainConfig
from skyrl.train.utils.utils import validate_cfg


def refusal(arguments):
    try:
        validate_cfg(SkyRLTrainConfig.from_cli_overrides(arguments))
    except Exception:
        return traceback.format_exc()
    return None


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps([refusal(case) for case in json.loads(Path(sys.argv[1]).read_text())]))
