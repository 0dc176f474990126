"""Run by a job environment's Python: torch's own count of the memory that a training step takes at its peak.

The models are transformers' own. On the CPU their tensors are fake, so a model of any size costs nothing. Each loss
repeats the tensor operations of one framework's release, with the float32 casts that CUDA's autocast would add.
"""

import contextlib
import gc
import json
import sys
from pathlib import Path

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import AttentionInterface, AutoConfig, AutoModelForCausalLM


class CrossEntropy(torch.autograd.Function):
    """Allocates as flash-attn's kernel does: it keeps the logits, and may write their gradient over them."""

    @staticmethod
    def forward(ctx, logits, in_place):
        ctx.save_for_backward(logits)
        ctx.in_place = in_place
        return logits.new_zeros(logits.shape[0], dtype=torch.float32)

    @staticmethod
    def backward(ctx, _):
        (logits,) = ctx.saved_tensors
        return logits.detach() if ctx.in_place else torch.empty_like(logits), None


def fused_attention(module, query, key, value, mask, **_):
    attended = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
    return attended.transpose(1, 2), None


def entropy(logits):
    probabilities, exact = logits.float().softmax(-1), logits.float()
    if logits.is_cpu:  # a fake logsumexp makes none of the kernel's scratch space
        torch.empty_like(exact)
    total = exact.logsumexp(-1)
    del exact
    return total - (probabilities * logits).sum(-1)


def verl_packed(model, tokens, response):
    logits = model(tokens.view(1, -1)).logits.squeeze(0)
    return CrossEntropy.apply(logits.div_(0.9), True)


def verl_packed_since_0_9(model, tokens, response):
    output = model(tokens.view(1, -1))
    return CrossEntropy.apply(output.logits.squeeze(0) / 0.9, True)


def verl_padded(model, tokens, response, with_entropy=False):
    logits = model(tokens).logits.div_(0.9)[:, -response - 1 : -1]
    scores = CrossEntropy.apply(logits.reshape(-1, logits.shape[-1]), True)
    return scores + entropy(logits).flatten() if with_entropy else scores


def verl_padded_with_entropy(model, tokens, response):
    return verl_padded(model, tokens, response, with_entropy=True)


def trl(model, tokens, response):
    logits = model(tokens, logits_to_keep=response + 1).logits[:, :-1] / 0.9
    chosen = tokens[:, -response:, None]
    return torch.stack([row.log_softmax(-1).gather(-1, index) for row, index in zip(logits, chosen, strict=True)])


def trl_under_autocast(model, tokens, response):
    with torch.autocast(tokens.device.type, torch.bfloat16):
        logits = model(tokens, logits_to_keep=response + 1).logits
    logits = logits.float()
    logits = logits[:, :-1] / 0.9
    return logits.gather(-1, tokens[:, -response:, None])[..., 0] - torch.stack([row.logsumexp(-1) for row in logits])


def openrlhf(model, tokens, response):
    output = model(tokens)
    output["logits"] = output["logits"].float()
    return CrossEntropy.apply(output["logits"].flatten(0, 1), False), output


def built(step, device, mesh):
    config = AutoConfig.from_pretrained(step["model"], use_cache=False)
    options = {"dtype": getattr(torch, step["dtype"]), "attn_implementation": step.get("attention", "fused")}
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, **options).train()
    if step.get("checkpointing"):
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if "fsdp" in step:
        policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
        for unit in (*model.model.layers, model):
            fully_shard(unit, mesh=mesh, mp_policy=policy)
    return model


def train(step, model, optimizer, device, after_micro_batch=lambda: None):
    """Two micro batches and the optimiser's step, with its state already there."""
    tokens = torch.zeros(step["sequences"], step["prompt"] + step["response"], dtype=torch.long, device=device)
    loss = globals()[step["loss"]]
    if optimizer is None:
        with torch.no_grad():
            loss(model, tokens, step["response"])
        return
    for _ in range(2):
        result = loss(model, tokens, step["response"])
        (result[0] if isinstance(result, tuple) else result).sum().backward()
        del result
        after_micro_batch()
    optimizer.step()


def adam(model):
    """After a first step, which also keeps DTensor's one-off trial of each operation at full size out of the count."""
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    for weight in model.parameters():
        weight.grad = torch.zeros_like(weight)
        weight.grad += weight.grad
    optimizer.step()
    optimizer.zero_grad()
    return optimizer


def peak(step, device):
    gc.collect()  # the model of the step before
    mesh = init_device_mesh(device, (8,)) if "fsdp" in step else None
    with FakeTensorMode(allow_non_fake_inputs=True) if device == "cpu" else contextlib.nullcontext():
        model = built(step, device, mesh)
        optimizer = None if step.get("forward_only") else adam(model)
        if device == "cuda":
            torch.cuda.reset_peak_memory_stats()
            train(step, model, optimizer, device)
            return torch.cuda.max_memory_allocated()
        tracker = MemTracker()
        tracker.track_external(*model.parameters(), *filter(None, [optimizer]))
        with tracker:
            train(step, model, optimizer, device, tracker.reset_mod_stats)
        return tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]


if __name__ == "__main__":
    device, steps = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
    AttentionInterface.register("fused", fused_attention)
    torch.distributed.init_process_group("fake", rank=0, world_size=8, store=FakeStore())
    Path(sys.argv[3]).write_text(json.dumps({name: peak(step, device) for name, step in steps.items()}))
