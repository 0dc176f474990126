"""Tell a fault of the transport, which the job would meet too, from a break in our own probes."""

import re

_OUR_FRAME = re.compile(r'File "[^"]*rldoctor[/_]probes/')
# What comes of calling a release of torch or vLLM in a way that it does not know.
_MISUSE = re.compile(r"\b(Import|ModuleNotFound|Attribute|Type|Name|Key|Assertion|NotImplemented|Unpickling)Error\b")
_FROM_THE_TRANSPORT = re.compile(
    r"(Dist\w*Error|Connection\w*Error|BrokenPipeError|RemoteDisconnected|IncompleteRead|ServerAbsent):"
    r"|RuntimeError: .*(NCCL error|gloo|closed by peer|reset by peer|[Tt]imed out)"
)
_NCCL_MISUSED = re.compile(r"invalid ?(usage|argument)", re.IGNORECASE)


def broke_in_our_code(log: str) -> bool:
    """Whether a traceback leads through one of our probes to a programming error."""
    for trace in log.split("Traceback (most recent call last)")[1:]:
        ours = _OUR_FRAME.search(trace)
        raised = ours and re.search(r"\b\w+Error(?=: |$)", trace[ours.end() :], re.MULTILINE)
        if raised and _MISUSE.fullmatch(raised[0]):
            return True
    return False


def comes_from_the_transport(error: str) -> bool:
    """Whether an error, given as an exception's type and text, is the transport's."""
    return bool(_FROM_THE_TRANSPORT.match(error)) and not _NCCL_MISUSED.search(error)
