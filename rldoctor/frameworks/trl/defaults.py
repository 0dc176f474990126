"""The ports and addresses that TRL uses unless told otherwise, which are tried for a job that is not recognised."""

from rldoctor.plugin import Endpoint, Origin, Port, PortUse, Value

GROUP_PORT = 51216
PORTS = (
    Port(
        Value(GROUP_PORT, Origin("TRL's group port", default=True)),
        PortUse.WEIGHT_GROUP,
        "--vllm_group_port {port}  # TRL 0.27 and later",
        guess=True,
    ),
    Port(
        Value(8000, Origin("vLLM's and TRL's HTTP port", default=True)),
        PortUse.HTTP,
        "--port {port}  # and the trainer's vllm_server_port",
        guess=True,
    ),
)
CALLS = (Endpoint(Value("http://0.0.0.0:8000", Origin("TRL's server address", default=True)), guess=True),)
