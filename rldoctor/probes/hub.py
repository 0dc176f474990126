"""Get a model's config and tokenizer from the hub, with the job's own client, token and endpoint."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import channel


def main(arguments: dict[str, Any]) -> None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    def download(name: str) -> str:
        return str(hf_hub_download(arguments["model"], name, cache_dir=arguments["cache"]))

    def download_if_there(name: str) -> None:
        try:
            download(name)
        except Exception as error:
            if _status(error) != 404:
                raise

    try:
        # One plain request first: a download would retry for half a minute on a node that has no way out.
        get_hf_file_metadata(hf_hub_url(arguments["model"], "config.json"), timeout=10)
        config = download("config.json")
    except Exception as error:
        channel.emit("refused", kind=type(error).__name__, status=_status(error), message=str(error)[:2000])
        return
    channel.emit("config", folder=os.path.dirname(config))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(download_if_there, arguments["files"]))


def _status(error: BaseException | None) -> int | None:
    """The hub's HTTP status, which the client may have wrapped in an error of its own."""
    if error is None:
        return None
    return getattr(getattr(error, "response", None), "status_code", None) or _status(error.__cause__)
