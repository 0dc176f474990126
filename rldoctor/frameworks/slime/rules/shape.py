"""Megatron builds the model from flags, which must say what the checkpoint's `config.json` says."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from rldoctor.plugin import Evidence, Value, listing, shown, to_paste
from rldoctor.plugin.rules import Faults, Model, Rule, Subject, mention

from ..parsing import SHAPE_FILE, has_plain_entry_point
from .common import asserts, under_megatron

_COMPARES = asserts(r"^compare_fn\(|in hf config", under="")
_UNTIE = "untie_embeddings_and_output_weights"
_SIZE = re.compile(r"(?<![a-z\d.])(\d+(?:\.\d+)?)b(?![a-z\d])", re.I)


class _Difference(NamedTuple):
    flag: Value[float] | Value[bool]
    config_key: str
    stated: object
    edit: str
    # slime compares these itself (`hf_validate_args`, 0.1.0 to 0.3.1). The others break the loading of the weights.
    is_refused: bool


def _numbers(model: Model) -> Iterator[tuple[str, str, float | None, bool]]:
    """Give each flag with the key that it stands for, that key's value, and whether slime compares the two."""
    config = model.text_config
    rope = config.section("rope_parameters") or config
    for key, name in (("hidden_size",) * 2, ("num_attention_heads",) * 2, ("num_layers", "num_hidden_layers")):
        yield key, name, config.number(name), True
    if not model.experts:
        yield "ffn_hidden_size", "intermediate_size", config.number("intermediate_size"), True
    yield "norm_epsilon", "rms_norm_eps", config.number("rms_norm_eps"), True
    yield "rotary_base", "rope_theta", rope.number("rope_theta"), True
    yield "moe_ffn_hidden_size", "moe_intermediate_size", config.number("moe_intermediate_size"), False
    yield "num_experts", "the number of experts", model.experts, False
    yield "moe_router_topk", "num_experts_per_tok", model.active_experts, False
    if not config.size("kv_lora_rank"):
        yield "num_query_groups", "num_key_value_heads", config.number("num_key_value_heads"), False
        yield "kv_channels", "head_dim", config.number("head_dim"), False


def _differences(job: Subject, model: Model) -> Iterator[_Difference]:
    settings = job.settings
    for key, name, stated, is_refused in _numbers(model):
        flag = settings.number(key)
        if not (stated and flag) or (flag.origin.default and not is_refused) or flag.value in (None, stated):
            continue
        shown_as = int(stated) if stated == int(stated) else stated
        as_given = Value(int(flag.value) if flag.value == int(flag.value or 0) else flag.value, flag.origin)
        yield _Difference(as_given, name, shown_as, job.edit(key, shown_as), is_refused)
    tied = model.text_config.values.get("tie_word_embeddings")
    untie = settings.boolean(_UNTIE) or Value(False, settings.origin(_UNTIE))
    if isinstance(tied, bool) and untie.value == tied:
        edit = "" if tied else settings.spell(_UNTIE)
        yield _Difference(untie, "tie_word_embeddings", str(tied).lower(), edit, not model.vision_parameters)


def shape_is_the_models(job: Subject) -> Faults:
    """The flags for the model's shape agree with the `config.json` of `--hf-checkpoint`."""
    under_megatron(job)
    job.afresh().need(job.settings.integer("num_layers"))
    model = job.model()
    differences = [
        one for one in _differences(job, model) if has_plain_entry_point(job.settings) or not one.flag.origin.default
    ]
    if not differences:
        return
    refused = any(one.is_refused for one in differences) and job.does(_COMPARES)
    outcome = "so slime will stop as it starts" if refused else "so Megatron will build another model"
    names = listing(one.flag.origin.setting for one in differences)
    message = f"{names} {'does' if len(differences) == 1 else 'do'} not agree with {model.name}, {outcome}."
    stated = Evidence(
        ", ".join(f"{one.config_key} is {one.stated}" for one in differences), shown(str(model.config_path))
    )
    edits = [one.edit for one in differences if one.edit]
    ways = [f"remove {job.settings.spell(_UNTIE)}"] if len(edits) < len(differences) else []
    ways += ["set:" + to_paste(*edits)] if edits else []
    fix = f"Source the model's own file from slime's scripts/models/, or {', and '.join(ways)}{'' if edits else '.'}"
    evidence = [differences[0].flag.evidence(), stated, *(one.flag.evidence() for one in differences[1:])]
    yield job.fault(message, fix, evidence=evidence, certain=refused)


def _billions(path: str | None) -> str | None:
    found = _SIZE.search(PurePath(path or "").name)
    return found[1] if found else None


def names_agree_on_size(job: Subject) -> Faults:
    """The sourced file of shape flags and `--ref-load` are named for the size that `--hf-checkpoint` is (warns)."""
    under_megatron(job)
    model = job.process.model
    name = job.need(model)
    if not (model and (size := _billions(name))):
        return
    layers, reference = job.settings.integer("num_layers"), job.settings.text("ref_load")
    file = SHAPE_FILE.search(layers.why_unknown or layers.origin.file or "") if layers else None
    # With the flags and the config both in sight, they are compared instead.
    if (
        layers
        and file
        and _billions(file[1]) not in (None, size)
        and not (layers.value and job.context.model(job.process))
    ):
        message = f"The model's shape comes from {file[1]}, and the checkpoint is {name}."
        fix = (
            f"Source the file for a {size}B model. slime stops if the shape differs from the checkpoint's config.json."
        )
        yield job.fault(message, fix, evidence=[mention(layers.origin, "the shape's flags")], certain=False)
    if reference and _billions(reference.value) not in (None, size):
        message = f"--ref-load and --hf-checkpoint seem to be models of two sizes: {reference.value} and {name}."
        fix = "Give --ref-load the Megatron conversion of the same model."
        yield job.fault(message, fix, about=reference, certain=False)


RULES = (
    Rule("config-key", "the model's shape", shape_is_the_models, lasting=True),
    Rule("config-key", "the model's shape", names_agree_on_size),
)
