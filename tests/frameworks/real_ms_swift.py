"""Run by ms-swift's Python: says, for each command line, why its real argument classes refuse it, or null."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import swift.utils
from swift.arguments import RLHFArguments, RolloutArguments, deploy_args, rlhf_args, sft_args
from swift.pipelines.base import SwiftPipeline
from swift.trainers import arguments as trainer_arguments
from transformers import HfArgumentParser, TrainingArguments

CLASSES = {"rlhf": RLHFArguments, "rollout": RolloutArguments}


def refusal(program, gpus, ranks, *arguments):
    """Only the machine is stood in for: its GPUs, the other ranks, the server, and packages that need a GPU."""
    pipeline = mock.Mock(args_class=CLASSES[program])
    with (
        mock.patch.dict(os.environ, LOCAL_WORLD_SIZE=ranks),
        mock.patch.object(TrainingArguments, "world_size", int(ranks)),
        mock.patch.object(swift.utils, "get_device_count", lambda: int(gpus)),
        mock.patch.object(deploy_args, "get_device_count", lambda: int(gpus)),
        mock.patch.object(rlhf_args, "set_default_ddp_config"),
        mock.patch.object(RLHFArguments, "_init_external_vllm"),
        mock.patch.object(sft_args, "add_version_to_work_dir", str),
        mock.patch.object(trainer_arguments.TrainArgumentsMixin, "_init_liger"),
        mock.patch("importlib.metadata.version", lambda name: "0.7.0" if "liger" in name else version(name)),
    ):
        try:
            SwiftPipeline._parse_args(pipeline, list(arguments))
        except (Exception, SystemExit) as error:
            return f"{type(error).__name__}: {error}"
    return None


def fields(arguments):
    actions = HfArgumentParser([arguments])._actions
    return {one.dest: one.default for one in actions if one.dest != "help" and f"--{one.dest}" in one.option_strings}


if __name__ == "__main__":
    from importlib.metadata import version

    refusals = [refusal(*case) for case in json.loads(Path(sys.argv[1]).read_text())]
    answers = {"refusals": refusals, "fields": {program: fields(one) for program, one in CLASSES.items()}}
    Path(sys.argv[2]).write_text(json.dumps(answers, default=lambda _: None))
