"""A framework's own validation is followed in its source, for what no rule of ours knows."""

import re
from textwrap import indent

import pytest

from tests.frameworks import slime_jobs, test_forks, test_ms_swift
from tests.frameworks.jobs import interpreter_with

SLIME = """
parser.add_argument("--lark-depth", type=int, default=1)
parser.add_argument("--lark-mode", default="low")
parser.add_argument("--lark-size", type=int, default=computed())
parser.add_argument("--no-lark-nest", action="store_false", dest="lark_nest")

def parse_args():
    args = parser.parse_args()
    {call}
    return args

def too_deep(args):
    return args.lark_depth > 2

def slime_validate_args(args):
{body}
"""
TOO_DEEP = "assert args.lark_depth <= 2, f'at most 2, not {args.lark_depth}'"


def slime(project, body, flags="--lark-depth 3", call="slime_validate_args(args)"):
    slime_jobs.write_checkout(project, SLIME.format(call=call, body=indent(body, "    ")))
    return project.judge(f"{slime_jobs.JOB} {flags}")


def test_a_refusal_quotes_the_frameworks_words_and_line(project):
    found = slime(project, TOO_DEEP).failure
    assert found.message == "slime 0.2.2 refuses --lark-depth: at most 2, not 3."
    assert "remove --lark-depth" in found.fix
    given, source = found.evidence
    assert (given.file, source.file) == ("job.sh", "slime/utils/arguments.py")
    assert TOO_DEEP in (project.folder / source.file).read_text().split("\n")[source.line - 1]
    assert slime(project, TOO_DEEP, "--lark-depth 2").said == ""


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("if too_deep(args): raise ValueError('deep')", "config-key"),
        ("assert 0 < args.lark_depth < 3", "config-key"),
        ("assert 0 < args.lark_depth < 4", ""),
        ("if on_this_machine() or args.lark_depth == 3: raise ValueError", "config-key"),
        ("if on_this_machine() and args.lark_depth == 3: raise ValueError", ""),
        (f"if on_this_machine(): return\n{TOO_DEEP}", ""),
        (f"if os.environ.get('LARK'): return\n{TOO_DEEP}", ""),
        (f"if on_this_machine(): args.lark_depth = 1\n{TOO_DEEP}", ""),
        (f"args.lark_depth = min(args.lark_depth, 2)\n{TOO_DEEP}", ""),
        (f"setattr(args, some_name(), 1)\n{TOO_DEEP}", ""),
        (f"try:\n    {TOO_DEEP}\nexcept AssertionError:\n    pass", ""),
        (f"from slime.other import adjust\nadjust(args)\n{TOO_DEEP}", "config-key?"),
        (f"print(args)\n{TOO_DEEP}", "config-key"),
        ("if args.lark_depth == 3: assert args.lark_size is not None", ""),
        ("if args.lark_depth == 3: assert args.one_of_megatrons", ""),
        ("assert args.lark_mode == 'high'", ""),  # no setting of the job's is to blame
        (f"while True: return\n{TOO_DEEP}", ""),
    ],
    ids=range(17),
)
def test_only_a_refusal_that_is_surely_reached_fails(project, body, said):
    assert slime(project, body).said == said


@pytest.mark.parametrize(
    ("flags", "call"),
    [
        ("--lark-depth $(nproc)", "slime_validate_args(args)"),
        ("--lark-depth 3 $(more)", "slime_validate_args(args)"),
        ("--lark-depth 3", "# slime_validate_args(args)"),
        ("--lark-depth 3", "args.lark_depth = 1\n    slime_validate_args(args)"),
    ],
)
def test_what_the_validation_may_never_see_is_not_refused(project, flags, call):
    assert slime(project, TOO_DEEP, flags, call).said == ""


def test_a_switch_sets_the_name_that_argparse_gives_it(project):
    assert "--no-lark-nest" in slime(project, "assert args.lark_nest", "--no-lark-nest").failure.message
    assert slime(project, "assert args.lark_nest", "").said == ""


def test_it_is_silent_beside_a_rule_that_fails(project):
    assert "at least 1" in slime(project, TOO_DEEP, "--lark-depth 3 --actor-num-gpus-per-node 0").failure.message


SWIFT_BASE = """
from dataclasses import dataclass, field
from typing import List, Optional

@dataclass
class Base:
    model: Optional[str] = None
    dataset: List[str] = field(default_factory=list)
    lark: bool = False
    nests: List[str] = field(default_factory=list)

    def __post_init__(self):
        self._check_lark()
"""
SWIFT_RLHF = """
from dataclasses import dataclass
from .base import Base

@dataclass
class RLHFArguments(Base):
    rlhf_type: str = "dpo"

    def __post_init__(self):
        super().__post_init__()

    def _check_lark(self):
        if self.lark and len(self.nests) != 2:
            raise ValueError("A lark needs two nests.")
"""


@pytest.mark.parametrize(
    ("flags", "said"),
    [("--lark true", "config-key"), ("--lark --nests a", "config-key"), ("--lark --nests a b", ""), ("--lark no", "")],
)
def test_ms_swifts_classes_are_followed_in_a_plain_release(project, flags, said):
    project.write("site/swift/arguments/base.py", SWIFT_BASE)
    project.write("site/swift/arguments/rlhf_args.py", SWIFT_RLHF)
    site = project.folder / "site"
    python = interpreter_with(site, {"swift": str(site / "swift")}, ms_swift="4.6.0")
    assert project.judge(f"swift rlhf {test_ms_swift.INPUTS} {flags}", python=python).said == said


SKYRL_CONFIG = """
from dataclasses import dataclass, field

@dataclass
class Lark:
    depth: int = 1
    sings: bool = False

    def __post_init__(self):
        assert self.depth > 0

@dataclass
class Trainer:
    lark: Lark = field(default_factory=Lark)
    mode: str = "low"

@dataclass
class SkyRLTrainConfig:
    trainer: Trainer = field(default_factory=Trainer)
"""
SKYRL_UTILS = """
def validate_cfg(cfg):
    lark = cfg.trainer.lark
    if lark.sings:
        assert cfg.trainer.mode in ("high", "top")
"""


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("trainer.lark.depth=0", "config-key"),
        ("trainer.lark.depth=2", ""),
        ("trainer.lark.sings=true", "config-key"),
        ("trainer.lark.sings=False", ""),
        ("trainer.lark.sings=true trainer.mode=top", ""),
        ("trainer.lark.sings=true 'trainer.mode=${oc.env:MODE}'", ""),
    ],
)
def test_skyrls_nested_classes_and_its_validation_are_followed(project, keys, said):
    project.write("skyrl/__init__.py", "__version__ = '0.3.0'\n")
    project.write("skyrl/train/config/config.py", SKYRL_CONFIG)
    project.write("skyrl/train/utils/utils.py", SKYRL_UTILS)
    assert project.judge(f"python -m skyrl.train.entrypoints.main_base {keys}").said == said


VERL = """
@dataclass
class Optimiser:
    style: str = "constant"
    def __post_init__(self):
        assert self.style in ["constant", "cosine"]

@dataclass
class ActorConfig:
    optim: Optimiser = None
    plain: Optimiser = None
"""
VERL_ACTOR = """  actor:
    _target_: verl.workers.config.ActorConfig
    optim: {_target_: verl.workers.config.Optimiser, style: constant}
    plain: {style: constant}
    strategy: fsdp
    ppo_mini_batch_size: 8
    ppo_micro_batch_size_per_gpu: null
"""
BUILDS = "actor = omega_conf_to_dataclass(config.actor_rollout_ref.actor)"


@pytest.mark.parametrize(
    ("builds", "override", "said"),
    [
        (BUILDS, "optim.style=linear", "config-key"),
        (BUILDS, "optim.style=cosine", ""),
        (BUILDS, "optim.style=$STYLE", ""),
        (BUILDS, "plain.style=linear", ""),
        ("", "optim.style=linear", ""),
    ],
)
def test_verls_config_classes_are_made_as_hydra_makes_them(project, builds, override, said):
    test_forks.check_out(project, "", "0.6.0")
    project.write("verl/trainer/config/ppo_trainer.yaml", re.sub("  actor: .*\n", VERL_ACTOR, test_forks.CONFIG))
    project.write("verl/workers/config/actor.py", f"from dataclasses import dataclass{VERL}")
    project.write("verl/utils/config.py", builds)
    assert project.judge(f"{test_forks.JOB} actor_rollout_ref.actor.{override}").said == said
