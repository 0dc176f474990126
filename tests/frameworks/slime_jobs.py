"""A slime job of our own, and the few files of a checkout that its reader parses."""

from rldoctor.frameworks.slime.keys import SLIME, of_any_release

SHAPE = (
    "--num-layers 2 --hidden-size 96 --ffn-hidden-size 128 --num-attention-heads 12 "
    "--group-query-attention --num-query-groups 2"
)
FLAGS = (
    "--hf-checkpoint models/small --ref-load models/small --prompt-data data/train.parquet --rm-type math "
    "--label-key label --num-rollout 9 --rollout-batch-size 8 --n-samples-per-prompt 6 --actor-num-gpus-per-node 4"
)
APART = f"CUDA_DEVICE_MAX_CONNECTIONS=1 python3 train.py {SHAPE} {FLAGS}"
JOB = f"{APART} --colocate"
ENTRY = "from {package}.utils.arguments import parse_args\n\nargs = parse_args()\n"


def write_entry_points(project, package="slime"):
    project.write("train.py", ENTRY.format(package=package))
    project.write("train_async.py", ENTRY.format(package=package) + "assert not args.colocate\n")


def write_checkout(project, validation="", package="slime", flags=()):
    """It takes the flags of `JOB`, and these others."""
    takes = of_any_release(SLIME, "takes")
    names = [word for word in JOB.split() if word[2:] in takes] + ["--actor-num-nodes", *flags]
    ways = {"none": "action='store_true'", "int": "type=int, default=1"}
    lines = [f"parser.add_argument({name!r}, {ways.get(str(takes.get(name[2:])), 'default=None')})" for name in names]
    project.write(f"{package}/__init__.py", "")
    project.write(f"{package}/utils/arguments.py", "\n".join([*lines, validation]))
    project.write("setup.py", f'setup(\n    name="{package}",\n    version="0.2.2",\n)\n')
    write_entry_points(project, package)
