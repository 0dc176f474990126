"""Load a tokenizer with the job's own transformers, and count the tokens of some prompts. No remote code is run."""

from __future__ import annotations

import sys
from typing import Any

from rldoctor.probes import channel


def main(arguments: dict[str, Any]) -> None:
    sys.modules["torch"] = None  # type: ignore[assignment]  # transformers then does without, and starts sooner
    from transformers import AutoTokenizer

    channel.stage("load")
    tokenizer = AutoTokenizer.from_pretrained(arguments["folder"], trust_remote_code=False, local_files_only=True)
    channel.emit("tokenizer", eos=tokenizer.eos_token, pad=tokenizer.pad_token, template=bool(tokenizer.chat_template))
    channel.stage("count")

    def length(prompt: Any) -> int | str:
        """Or the error."""
        try:
            if isinstance(prompt, str):
                return len(tokenizer(prompt)["input_ids"])
            options = {**arguments["options"], "add_generation_prompt": True, "tokenize": False}
            return len(
                tokenizer(tokenizer.apply_chat_template(prompt, **options), add_special_tokens=False)["input_ids"]
            )
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    channel.emit("lengths", lengths=[length(prompt) for prompt in arguments["prompts"]])
