"""The healthy jobs from which every trial starts."""

from dataclasses import replace

from ..scenario import Scenario

TORCHRUN = Scenario.from_file("torchrun.sh")
RAY_WITHOUT_TOKEN = Scenario.from_file("ray.sh")
_RAY_TOKEN = "ray get-auth-token --generate >/dev/null 2>&1"
RAY = RAY_WITHOUT_TOKEN.given(_RAY_TOKEN)
RAY_JOB = Scenario.from_file("ray_job.sh").given(_RAY_TOKEN)
# Its processes are slurmd's, so the lab cannot see them work. The time limit ends a hang.
SLURM = replace(Scenario.from_file("slurm.sh"), patience=900)
SERVER = replace(Scenario.from_file("server.sh"), serves=True, gpus=1)

# GRPO that generates with transformers: the cheapest job that goes through TRL's settings and its training loop.
TRAINER = Scenario.from_file("trainer.sh")
COLOCATED = replace(TRAINER.add("--use_vllm", "--vllm_mode colocate"), gpus=1).first("export VLLM_CPU_KVCACHE_SPACE=1")

CLIENT = TRAINER.add(
    "--use_vllm",
    "--vllm_mode server",
    "--vllm_server_port 8000",
    "--vllm_group_port 51216",
    "--vllm_server_timeout 600",
)
ATTACHED = replace(CLIENT, server=SERVER, gpus=2)


def with_server(server: Scenario) -> Scenario:
    """One script that starts this server in the background, and then the trainer."""
    return replace(CLIENT.first(f"\n{server.body} &"), environment=server.environment, gpus=2)


GRPO = with_server(SERVER)

# Up to release 1.10 TRL has a server of its own, which listens on the weight-sync group's port.
TRL_SERVER = replace(Scenario.from_file("trl_server.sh"), environment="older", serves=True, gpus=1)
OLDER_GRPO = with_server(TRL_SERVER)

# GRPO with verl's default trainer: Ray, FSDP, a vLLM server and verl's own weight sync.
VERL = replace(Scenario.from_file("verl.sh"), environment="verl", gpus=1).given(_RAY_TOKEN)

# GRPO with ms-swift, which generates with transformers.
SWIFT = replace(Scenario.from_file("swift.sh"), environment="swift")

NCCL = replace(TORCHRUN.add("--backend nccl"), gpus=2, cuda_only=True)
ONE_GPU = replace(NCCL.edit("--nproc-per-node 2", "--nproc-per-node 1"), gpus=1)
