"""Rollout servers, and the protocols by which they take weights."""

from typing import TYPE_CHECKING

from ..core.lazy import on_first_use

if TYPE_CHECKING:
    from ..sync import sglang, vllm_native
    from ..sync.blame import broke_in_our_code
    from ..sync.confinement import LOOPBACK, RAY_FOLDER_LENGTH, confined, furnish
    from ..sync.named_params import NamedParams
    from ..sync.protocol import NEW_TOKENS, Call, Group, Protocol, Sample, Step, Tensor, Transport, Update
    from ..sync.server import Kind, Server, address_flags, section_of, size_of
    from ..sync.session import Fault, Session, Stage, StageFailed, Stopwatch, start_sender
    from ..sync.sglang import SGLANG
    from ..sync.survey import Survey, health, kind_for, server_kinds, survey
    from ..sync.throwaway import Setup, Throwaway, start_server
    from ..sync.tiny_model import NORM, TinyModel, write_tiny_model
    from ..sync.vllm_native import VLLM, failed_forward_pass
    from ..sync.web import KEY_VARIABLE, PATIENCE_S, Client, NoReply, Reply, Trouble, knock
else:
    __getattr__ = on_first_use(__name__)

__all__ = [
    "KEY_VARIABLE",
    "LOOPBACK",
    "NEW_TOKENS",
    "NORM",
    "PATIENCE_S",
    "RAY_FOLDER_LENGTH",
    "SGLANG",
    "VLLM",
    "Call",
    "Client",
    "Fault",
    "Group",
    "Kind",
    "NamedParams",
    "NoReply",
    "Protocol",
    "Reply",
    "Sample",
    "Server",
    "Session",
    "Setup",
    "Stage",
    "StageFailed",
    "Step",
    "Stopwatch",
    "Survey",
    "Tensor",
    "Throwaway",
    "TinyModel",
    "Transport",
    "Trouble",
    "Update",
    "address_flags",
    "broke_in_our_code",
    "confined",
    "failed_forward_pass",
    "furnish",
    "health",
    "kind_for",
    "knock",
    "section_of",
    "server_kinds",
    "sglang",
    "size_of",
    "start_sender",
    "start_server",
    "survey",
    "vllm_native",
    "write_tiny_model",
]
