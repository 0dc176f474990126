"""All that is asked before a user's server is sent anything that changes it."""

import shlex

from rldoctor.plugin import Evidence, Finding, Severity, known
from rldoctor.plugin.machine import Hold, free_port, inspect_port, resolve, source_address
from rldoctor.plugin.servers import SGLANG, Group, NoReply, Protocol, Trouble, knock, vllm_native

from ..server.contents import job_model, served_model
from ..server.group_port import default_group_port, group_port, judge_servers_port, judge_trainers_port, open_group
from ..server.target import Target

# Their loaders skip the name that we send, in every release of vLLM and SGLang. Another model's may raise on it.
_DISCARDING = frozenset(
    f"{family}ForCausalLM"
    for family in ("Llama", "Mistral", "Mixtral", "Qwen2", "Qwen2Moe", "Qwen3", "Qwen3Moe", "Granite", "Olmo2")
)
_DISCARDING_IN_VLLM = frozenset(f"{family}ForCausalLM" for family in ("Phi3", "Gemma", "Gemma2", "Gemma3"))
_KNOCK_S = 8


def trainers_group(target: Target, protocol: Protocol) -> Group:
    """The group at the address and port that the trainer will use."""
    if protocol.server.kind is SGLANG:  # the trainer picks any port
        return protocol.group(_our_address_towards(target), free_port())
    port = known(group_port(target).number) or known(default_group_port().number) or free_port()
    if protocol.server_leads:
        return protocol.group("127.0.0.1" if target.host in ("localhost", "0.0.0.0") else target.host, port)
    return protocol.group(target.env.get("VLLM_HOST_IP") or source_address() or "0.0.0.0", port)


def _our_address_towards(target: Target) -> str:
    try:
        return source_address(*resolve(target.host, target.context.deadline.within(5))) or "127.0.0.1"
    except OSError:
        return "127.0.0.1"


def judge_group_port(target: Target, group: Group) -> Finding | None:
    """Try the group's port first: a taken one, or a client that never arrives, ends a server's worker behind a 200."""
    if group.we_listen:
        return _judge_our_address(target, group)
    if target.is_local:
        return judge_servers_port(target, group.port)
    try:
        knock(group.host, group.port, target.context.deadline.within(_KNOCK_S, share=0.3))
    except NoReply as failure:
        if failure.trouble is Trouble.REFUSED:
            return None
        message = f"Group port {group.port} of {group.host} is filtered, so the trainer cannot join."
        test = f"nc -vz {shlex.quote(group.host)} {group.port}"
        fix = f"Have it opened to this node, until this is refused at once:\n  {test}"
        return Finding("rendezvous-timeout", Severity.FAIL, message, [Evidence(str(failure))], fix)
    return open_group(target, Evidence(f"{group.host}:{group.port} accepts connections"), certain=False)


def _judge_our_address(target: Target, group: Group) -> Finding | None:
    state = inspect_port(group.port, group.host)
    if state.hold is not Hold.NO_SUCH_ADDRESS:
        return judge_trainers_port(target, group.port, state)
    message = f"The trainer would listen for the server on {group.host}, which is no address of this machine."
    fix = f"Name one that the server reaches:\n  export VLLM_HOST_IP={_our_address_towards(target)}"
    return Finding("network-interface", Severity.FAIL, message, [Evidence(f"VLLM_HOST_IP is {group.host}")], fix)


def judge_use(target: Target, signs: list[str]) -> Finding:
    message = f"{target.url} shows signs of a trainer, which a group of ours would cut off. Nothing was sent."
    fix = "Use --broadcast only on a server that is not yet training. Restart this one, or only read from it:"
    fix += f"\n  rldoctor check --server {shlex.quote(target.url)}"
    return Finding("weight-sync-stale-group", Severity.WARN, message, [Evidence(sign) for sign in signs], fix)


def why_no_tensor(target: Target, protocol: Protocol) -> str | None:
    """Say why no tensor may be sent. None where one that the loader discards is sure to leave the weights alone."""
    server = protocol.server
    if protocol.needs_whole_checkpoint:
        return f"on {server.name} nothing but the whole checkpoint is safe"
    name, model = served_model(target, server)
    model = model if name and model else job_model(target)
    if model is None:
        return "the server's model is unknown here; name its folder with --model"
    if server.quantization or model.quantization or vllm_native.LORA in server.features:
        return "an update makes the server rebuild a model that is quantised or has LoRA"
    known_to_discard = _DISCARDING if server.kind is SGLANG else _DISCARDING | _DISCARDING_IN_VLLM
    if model.architecture not in known_to_discard:
        return f"no tensor is known to be harmless to {model.architecture or 'this model'}"
    return None
