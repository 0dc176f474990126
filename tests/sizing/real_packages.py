"""Run by a job environment's Python: answers questions, given as JSON, from transformers and vLLM themselves."""

import json
import sys
from pathlib import Path


def parameters(folder):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    return sum(parameter.numel() for parameter in model.parameters())


def multimodal_parameters(folder):
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(folder))
    return sum(parameter.numel() for parameter in model.parameters())


def default_context(folder):
    from vllm.config import ModelConfig

    return ModelConfig(model=folder, skip_tokenizer_init=True).max_model_len


def accepts(folder, tp, pp, executor):
    from vllm.engine.arg_utils import EngineArgs
    from vllm.v1.executor import Executor

    sizes = {"tensor_parallel_size": tp, "pipeline_parallel_size": pp, "distributed_executor_backend": executor}
    try:
        Executor.get_class(
            EngineArgs(folder, skip_tokenizer_init=True, enforce_eager=True, **sizes).create_engine_config()
        )
    except (ValueError, NotImplementedError):
        return False
    return True


if __name__ == "__main__":
    from vllm.model_executor.models import registry

    registry._run_in_subprocess = lambda inspect: inspect()  # spares a second import for each architecture
    questions = json.loads(Path(sys.argv[1]).read_text())
    answers = {name: globals()[function](*arguments) for name, (function, *arguments) in questions.items()}
    Path(sys.argv[2]).write_text(json.dumps(answers))
