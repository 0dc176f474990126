"""Flags that slime needs, and those that it refuses together (`slime_validate_args`, 0.1.0 to 0.3.1)."""

import difflib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rldoctor.plugin import known, listing, resolve, shown, to_paste
from rldoctor.plugin.readers import Behaviour, module_file, text_of
from rldoctor.plugin.rules import Faults, Inapplicable, Rule, Subject, Undecided, mention, one_of

from ..keys import SLIME, of_any_release
from ..layout import starts_engines, trains, uses_megatron
from ..parsing import has_plain_entry_point
from ..reader import data_file
from .common import asserts, has_own_rollouts, under_megatron

_CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"
_SHAPE = (("num_layers",), ("hidden_size",), ("num_attention_heads",))
_ASYNC_IS_APART = Behaviour(("../train_async.py",), r"not args\.colocate", replaced_by=r"args\.colocate")
_NEED_LABELS = ("deepscaler", "dapo", "math", "f1")
_NO_LABEL = Behaviour(("utils/data.py",), r"label=data\[label_key\] if label_key is not None else None")
_FUNCTION_KEY = re.compile(r"(\w+_(function|filter|hook)|custom_rm|custom_reward_post_process|data_source)_path")
_ONLY_IMPORTS = Behaviour(("utils/misc.py",), r"= path\.rpartition\('\.'\)", under="^$")


@dataclass(frozen=True)
class _Pair:
    """Two flags, each as it is written: alone for one that is on or above zero, or with the value that matters."""

    one: str
    other: str
    # How slime's source shows it. Megatron's and SGLang's own have none.
    shown_by: Behaviour | None = None
    # What to paste, where that is more than `other`.
    example: str = ""


_NEEDS = (
    _Pair("--save-interval", "--save", asserts(r"^args\.save is not None", "0.2.0"), "--save FOLDER"),
    _Pair("--use-kl-loss", "--ref-load", asserts(r"exists\(args\.ref_load"), "--ref-load FOLDER"),
    _Pair("--kl-coef", "--ref-load", asserts(r"exists\(args\.ref_load"), "--ref-load FOLDER"),
    _Pair(
        "--use-dynamic-batch-size",
        "--max-tokens-per-gpu",
        asserts("max_tokens_per_gpu is not None"),
        "--max-tokens-per-gpu 8192",
    ),
    *(
        _Pair(f"--advantage-estimator {name}", "--normalize-advantages", asserts(r"^args\.normalize_advantages"))
        for name in ("reinforce_plus_plus", "reinforce_plus_plus_baseline")
    ),
    _Pair(
        "--get-mismatch-metrics",
        "--custom-tis-function-path",
        asserts("tis_function_path is not None", "0.2.0"),
        "--custom-tis-function-path MODULE.FUNCTION",
    ),
    _Pair(
        "--enable-mtp-training", "--mtp-num-layers", asserts(r"^args\.mtp_num_layers", "0.2.0"), "--mtp-num-layers 1"
    ),
    _Pair("--balance-by-flops", "--use-dynamic-batch-size", asserts(r"^args\.use_dynamic_batch_size$", "0.3.1")),
    _Pair("--use-opd", "--opd-type", asserts(r"^args\.opd_type is None", "0.2.3"), "--opd-type sglang"),
    _Pair("--opd-teacher-load", "--use-opd", asserts("opd_teacher_load is not None", "0.2.3")),
    _Pair(
        "--opd-type megatron",
        "--opd-teacher-load",
        asserts("opd_teacher_load is None", "0.2.3"),
        "--opd-teacher-load FOLDER",
    ),
    _Pair(
        "--update-weight-transport disk",
        "--update-weight-disk-dir",
        asserts("not args.update_weight_disk_dir", "0.3.1"),
        "--update-weight-disk-dir FOLDER",
    ),
    _Pair(
        "--update-weight-mode delta",
        "--update-weight-transport disk",
        asserts("^args.update_weight_transport != 'disk'", "0.3.1"),
    ),
    _Pair(
        "--update-weight-mode delta",
        "--update-weight-local-checkpoint-dir",
        asserts("not args.update_weight_local", "0.3.1"),
        "--update-weight-local-checkpoint-dir FOLDER",
    ),
    _Pair(
        "--release-train",
        "--update-weight-transport disk",
        asserts("!= 'full' or args.update_weight_transport", "0.3.1"),
    ),
    _Pair("--optimizer-cpu-offload", "--use-precision-aware-optimizer"),
    _Pair("--recompute-granularity full", "--recompute-method", example="--recompute-method uniform"),
    _Pair("--recompute-granularity full", "--recompute-num-layers", example="--recompute-num-layers 1"),
    _Pair("--moe-enable-deepep", "--moe-token-dispatcher-type flex"),
    _Pair("--overlap-param-gather", "--overlap-grad-reduce"),
)
_EXCLUDES = (
    _Pair("--kl-coef", "--kl-loss-coef", asserts("kl_coef != 0 and args.kl_loss_coef != 0")),
    _Pair("--use-rollout-logprobs", "--use-tis", asserts(r"^not args\.use_tis", "0.2.0")),
    _Pair("--debug-rollout-only", "--debug-train-only", asserts("debug_rollout_only and args.debug_train_only")),
    _Pair("--only-train-params-name-list", "--freeze-params-name-list", asserts("name_list and args.freeze", "0.2.3")),
    _Pair("--opd-type sglang", "--opd-teacher-load", asserts("opd_teacher_load is not None", "0.2.3")),
    _Pair("--update-weight-mode delta", "--colocate", asserts(r"^args\.colocate$", "0.3.0", under="delta")),
    _Pair(
        "--qkv-format bshd", "--use-dynamic-batch-size", asserts("use_dynamic_batch_size is False", "0.2.2", "0.3.1")
    ),
    _Pair("--sglang-config", "--prefill-num-servers", asserts("'sglang_config'.*'prefill_num_servers'", "0.2.3")),
    _Pair("--release-train", "--keep-old-actor", asserts(r"^args\.keep_old_actor$", "0.3.1", under="release_train")),
    _Pair(
        "--release-train", "--advantage-estimator ppo", asserts(r"^args\.use_critic$", "0.3.1", under="release_train")
    ),
    _Pair("--recompute-granularity selective", "--recompute-method"),
)


def _key(flag: str) -> str:
    return flag.partition(" ")[0][2:].replace("-", "_")


def _holds(job: Subject, flag: str) -> bool:
    key, wanted = _key(flag), flag.partition(" ")[2]
    if wanted:
        return job.text(key) == wanted
    value = job.settings.raw(key)
    if not job.is_set(key) or value is None:
        return False
    if value.value is None and isinstance(job.settings.defaults.get(key), float):
        raise Undecided(value)  # it may be zero
    number = job.settings.number(key)
    return value.value is not False and not (number and number.value == 0)


def _broken(job: Subject, pairs: tuple[_Pair, ...], *, with_other: bool) -> Iterator[tuple[Subject, _Pair]]:
    for pair in pairs:
        one = job.afresh()
        if _key(pair.one) not in job.settings.given or not (pair.shown_by or uses_megatron(job.settings)):
            continue
        if not (_holds(one, pair.one) and _holds(one, pair.other) == with_other):
            continue
        if pair.shown_by is None or one.does(pair.shown_by):
            yield one, pair


def flags_have_what_they_need(job: Subject) -> Faults:
    """A flag comes with those that it needs, as `--use-kl-loss` does `--ref-load`."""
    for one, pair in _broken(job, _NEEDS, with_other=False):
        message = f"{'slime' if pair.shown_by else 'Megatron'} refuses {pair.one} without {pair.other}."
        yield one.fault(message, "Add:" + to_paste(pair.example or pair.other), about=_key(pair.one))


def flags_go_together(job: Subject) -> Faults:
    """No two flags exclude each other, as `--kl-coef` and `--kl-loss-coef` do."""
    for one, pair in _broken(job, _EXCLUDES, with_other=True):
        message = f"{'slime' if pair.shown_by else 'Megatron'} refuses {pair.one} together with {pair.other}."
        evidence = [value.evidence() for value in [job.settings.raw(_key(pair.other))] if value]
        yield one.fault(message, "Remove one of the two.", about=_key(pair.one), evidence=evidence)


def required_flags(job: Subject) -> Faults:
    """The model, its shape, the rollout batch, the number of rollouts and the engines' GPUs are given."""
    settings = job.settings
    needed: list[tuple[str, ...]] = [("hf_checkpoint",), ("rollout_batch_size",), ("num_rollout", "num_epoch")]
    if starts_engines(settings) and not job.afresh().on("colocate"):
        needed.append(("rollout_num_gpus",))
    if uses_megatron(settings) and not job.on("use_hf_config_for_megatron"):
        needed += _SHAPE
        needed += [("ref_load", "load")] if job.text("megatron_to_hf_mode") != "bridge" else []
    absent = [keys for keys in needed if settings.has(keys[0]) and not any(map(job.is_set, keys))]
    if not absent:
        return
    names = [settings.spell(key) + "".join(f" (or {settings.spell(one)})" for one in rest) for key, *rest in absent]
    fix = f"Add {'them' if len(names) > 1 else 'it'}. A line that lacks its backslash ends the command early."
    if ("rollout_num_gpus",) in absent:
        fix += " With --colocate the engines share the actor's GPUs, and need no --rollout-num-gpus."
    if ("num_layers",) in absent:
        fix += " The model's shape is in slime's scripts/models/; pass its ${MODEL_ARGS[@]}."
    evidence = [mention(job.process.origin, f"{name} is not given") for name in names]
    # A script that uses MODEL_ARGS may source them from a file that its caller names.
    may_be_sourced = set(absent) <= set(_SHAPE) and "MODEL_ARGS" in text_of(job.process.origin.file or "")
    certain = has_plain_entry_point(settings) and not may_be_sourced
    yield job.fault(f"slime can't start without {listing(names)}.", fix, evidence=evidence, certain=certain)


def evaluation_has_data(job: Subject) -> Faults:
    """`--eval-interval` has data, and `--eval-prompt-data` gives pairs of a name and a file."""
    if job.is_set("eval_config"):
        return
    if job.is_set("eval_interval") and not job.is_set("eval_prompt_data"):
        fix = "Remove --eval-interval, or add:" + to_paste("--eval-prompt-data NAME FILE")
        yield job.fault("slime refuses --eval-interval without data to evaluate on.", fix, about="eval_interval")
    listed = known(job.settings.raw("eval_prompt_data"))
    if isinstance(listed, list) and len(listed) % 2 and job.is_set("eval_interval"):
        message = f"--eval-prompt-data takes pairs of a name and a file, and has {len(listed)} words."
        yield job.fault(message, "Put a name before each file.", about="eval_prompt_data")


def async_is_not_colocated(job: Subject) -> Faults:
    """`train_async.py` has no `--colocate`."""
    if job.settings.program == "train_async" and job.on("colocate") and trains(job.settings):
        fix = "Run train.py, or give the engines GPUs of their own with --rollout-num-gpus in place of --colocate."
        yield job.fault("train_async.py generates while it trains, and refuses --colocate.", fix, about="colocate")


def reward_is_known(job: Subject) -> Faults:
    """`--rm-type` names one of slime's rewards, with the labels or the address that it needs.

    From `async_rm` in rollout/rm_hub/__init__.py, 0.1.0 to 0.3.1.
    """
    if job.is_set("custom_rm_path") or has_own_rollouts(job) or not starts_engines(job.settings):
        return
    if not job.is_set("rm_type"):
        if has_plain_entry_point(job.settings) and not job.is_set("custom_config_path"):
            message = "slime is given no reward, so it will stop at the first sample whose metadata has no rm_type."
            fix = one_of("--rm-type math", "--custom-rm-path MODULE.FUNCTION")
            yield job.fault(message, fix, certain=False)
        return
    name = job.need(job.settings.text("rm_type")).strip().removeprefix("boxed_")
    # Without a label `math` gives 0, as a job that learns from a teacher may mean it to.
    needs_labels = name in _NEED_LABELS and not (name == "math" and job.on("use_opd"))
    if needs_labels and not (job.is_set("label_key") or "data_source_path" in job.settings.given):
        message = f"The reward {name!r} compares each answer with its label, and no column is named for the labels."
        certain = name == "deepscaler" and has_plain_entry_point(job.settings) and job.does(_NO_LABEL)
        yield job.fault(message, "Name the column:" + to_paste("--label-key label"), certain=certain)
    if name == "dapo" and not (job.is_set("reward_key") or job.is_set("custom_reward_post_process_path")):
        message = "The reward 'dapo' gives a dictionary, which slime can't train on unless it is told the entry."
        yield job.fault(message, "Add:" + to_paste("--reward-key score"), certain=not job.release.source)
    if name == "remote_rm" and not job.is_set("rm_url"):
        yield job.fault("slime has no address to send its samples to.", "Add:" + to_paste("--rm-url URL"))
    source = job.release.source
    from_source = SLIME.read(Path(source), "rewards") if source else None
    rewards = from_source or of_any_release(SLIME, "rewards")
    if name not in rewards:
        meant = [job.edit("rm_type", one) for one in difflib.get_close_matches(name, rewards, 1)]
        message = f"slime has no reward {name!r}, so it will stop at the first sample; it has {listing(rewards)}."
        fix = one_of(*meant, otherwise="Use one of those, or name a function of your own with --custom-rm-path.")
        yield job.fault(message, fix, certain=bool(from_source or job.release.installed))


def functions_are_dotted(job: Subject) -> Faults:
    """A function is named as `module.function`, and not by its file (`load_function` in utils/misc.py, 0.3.1)."""
    for key, value in job.settings.given.items():
        path = known(value)
        if not (_FUNCTION_KEY.fullmatch(key) and isinstance(path, str) and re.search(r"[/:]|\.py$|^\w+$", path)):
            continue
        if (one := job.afresh()).does(_ONLY_IMPORTS):
            file, _, function = path.partition(":")
            module = re.sub(r"^/.*/|^\./|\.py$", "", file).replace("/", ".")
            message = f"slime imports {job.settings.spell(key)} as `module.function`, and {path!r} is not of that form."
            fix = "With its folder on PYTHONPATH, write:" + to_paste(
                one.edit(key, f"{module}.{function or 'FUNCTION'}")
            )
            yield one.fault(message, fix, about=key, certain=not job.release.source)


def functions_exist(job: Subject) -> Faults:
    """A function that is named in a package of slime's or of the project's is there (warns)."""
    process, folder = job.process, job.release.folder
    listed = known(process.runtime_env.get("PYTHONPATH") or process.env.get("PYTHONPATH")) or ""
    beside = [os.path.dirname(path) for path in (*job.settings.own_code[:1], folder) if path]
    places = (resolve(one, process.cwd) for one in (*listed.split(":"), *beside))
    roots = [root for root in places if root and os.path.isdir(root)]
    packages = {path.parent.name for root in roots for path in Path(root).glob("*/__init__.py")}
    for key, value in job.settings.given.items():
        if not (_FUNCTION_KEY.fullmatch(key) and re.fullmatch(r"\w+(\.\w+)+", path := str(known(value)))):
            continue
        (module, _, name), top = path.rpartition("."), path.partition(".")[0]
        file = module_file(module, roots)
        # The `code` check reads the reward's file.
        if file and key != "custom_rm_path" and not re.search(rf"\b{name}\b|import \*|__getattr__", text_of(file)):
            message = f"{shown(file)} has no `{name}`, which {job.settings.spell(key)} names."
        elif not file and difflib.get_close_matches(top, packages, 1, 0.9):
            message = f"No module {module} is here, which {job.settings.spell(key)} names."
        else:
            continue
        yield job.afresh().fault(message, "Correct the name.", about=key, certain=False)


def data_has_a_known_format(job: Subject) -> Faults:
    """`--prompt-data` ends in .jsonl or .parquet (`read_file` in utils/data.py, 0.1.0 to 0.3.1)."""
    if "data_source_path" in job.settings.given or job.on("disable_rollout_global_dataset"):
        return
    path = data_file(job.settings.text("prompt_data"))
    if (ending := Path(job.need(path)).suffix) in (".json", ".csv", ".arrow", ".txt"):
        reader = text_of(Path(job.release.source, "utils/data.py")) if job.release.source else ""
        if job.release.source and (f'{ending}"' in reader or "Unsupported file format" not in reader):
            return
        message = f"slime reads only .jsonl and .parquet files, not {ending}, so it will stop as it starts."
        yield job.fault(message, "Convert it to JSON lines, in a file whose name ends in .jsonl.", about=path)


def wandb_has_a_group(job: Subject) -> Faults:
    """`--use-wandb` has a `--wandb-group`, to which slime adds a random suffix."""
    if job.on("use_wandb") and not (job.is_set("wandb_group") or job.on("disable_wandb_random_suffix")):
        message = "slime adds a suffix to the W&B group's name, and stops with a TypeError where there is none."
        yield job.fault(message, "Add:" + to_paste("--wandb-group NAME"), about="use_wandb")


def temperature_is_positive(job: Subject) -> Faults:
    """The rollout temperature is above zero."""
    if job.need(job.settings.number("rollout_temperature")) <= 0 and trains(job.settings):
        message = "slime divides the logits by the rollout temperature, so it must be above zero."
        refused = job.does(asserts(r"rollout_temperature <= 0", "0.3.2"))
        yield job.fault(message, one_of(job.edit("rollout_temperature", 1)), certain=refused)


def rate_decays(job: Subject) -> Faults:
    """`--min-lr` is at most `--lr` (Megatron's optimizer_param_scheduler.py, 0.16)."""
    under_megatron(job)
    if (least := job.need(job.settings.number("min_lr"))) > (rate := job.need(job.settings.number("lr"))):
        message = f"Megatron refuses a learning rate of {rate:g} that is to decay to {least:g}."
        yield job.fault(message, one_of(job.edit("min_lr", f"{rate / 10:g}")), about="min_lr")


def one_connection(job: Subject) -> Faults:
    """Tensor or context parallelism has `CUDA_DEVICE_MAX_CONNECTIONS=1` (warns, as Blackwell does without)."""
    under_megatron(job)
    if job.size("tensor_model_parallel_size") == 1 and job.size("context_parallel_size") == 1:
        return
    value = job.process.env.get(_CONNECTIONS)
    # slime's image does not set it, but another may.
    if value is None and (
        job.process.env_uncertain or job.process.container or not has_plain_entry_point(job.settings)
    ):
        raise Inapplicable
    if (value is None or job.need(value) != "1") and not job.on("overlap_moe_expert_parallel_comm"):
        message = (
            f"On GPUs before Blackwell, Megatron refuses tensor or context parallelism unless {_CONNECTIONS} is 1."
        )
        fix = "Set it before Ray starts, or among the env_vars of the runtime environment:"
        yield job.fault(message, fix + to_paste(f"export {_CONNECTIONS}=1"), about=value, certain=False)


RULES = (
    Rule("config-key", "the required flags", required_flags, lasting=True),
    Rule("config-key", "flags that need others", flags_have_what_they_need, lasting=True),
    Rule("config-key", "flags that exclude others", flags_go_together, lasting=True),
    Rule(
        "config-key", "evaluation", evaluation_has_data, True, rests_on=asserts(r"^args\.eval_(datasets|prompt_data)")
    ),
    Rule("config-key", "async training", async_is_not_colocated, lasting=True, rests_on=_ASYNC_IS_APART),
    Rule("config-key", "the reward", reward_is_known, lasting=True),
    Rule(
        "config-key",
        "W&B",
        wandb_has_a_group,
        True,
        rests_on=Behaviour(("*/wandb_utils.py",), r"^group = args.wandb_group \+"),
    ),
    Rule("config-key", "the functions' names", functions_are_dotted, lasting=True),
    Rule("user-code", "the functions' names", functions_exist),
    Rule("dataset-format", "the data's format", data_has_a_known_format),
    Rule("config-key", "the temperature", temperature_is_positive),
    Rule("config-key", "the learning rate", rate_decays, lasting=True),
    Rule("config-key", _CONNECTIONS, one_connection),
)
