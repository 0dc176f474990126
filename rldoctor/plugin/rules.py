"""What a framework's rules are written with."""

from typing import TYPE_CHECKING

from ..core.lazy import on_first_use

if TYPE_CHECKING:
    from ..job.manual import default_ports
    from ..job.spread import engine_spans_nodes, may_do_without_gloo
    from ..job.table import process_rows
    from ..job.wiring import (
        address_of,
        is_this_node,
        listeners,
        may_overlap,
        port_for,
        ray_head_of,
        server_of,
        share_a_node,
    )
    from ..judging.devices import MOST_LISTED, device_edit, more_gpus, visible_count
    from ..judging.engines import (
        context_evidence,
        engine_of,
        is_reshaped,
        may_exceed_context,
        other_tp,
        vllm_version,
        worker_variable,
    )
    from ..judging.ray_cluster import known_nodes, node_size, ray_workers
    from ..judging.rules import Faults, Inapplicable, NotPositive, Rule, Subject, Undecided, mention, one_of, pair
    from ..models import (
        Model,
        find_model,
        is_edited,
        model_of,
        model_on_disk,
        tensor_parallel_problem,
        tensor_parallel_sizes,
    )
    from ..models.config import Config, read_json
    from ..models.finder import CONFIG_LIMIT, at_home, read_model
    from ..models.hub import VOCABULARIES, offline_switch, will_ask_hub
else:
    __getattr__ = on_first_use(__name__)

__all__ = [
    "CONFIG_LIMIT",
    "MOST_LISTED",
    "VOCABULARIES",
    "Config",
    "Faults",
    "Inapplicable",
    "Model",
    "NotPositive",
    "Rule",
    "Subject",
    "Undecided",
    "address_of",
    "at_home",
    "context_evidence",
    "default_ports",
    "device_edit",
    "engine_of",
    "engine_spans_nodes",
    "find_model",
    "is_edited",
    "is_reshaped",
    "is_this_node",
    "known_nodes",
    "listeners",
    "may_do_without_gloo",
    "may_exceed_context",
    "may_overlap",
    "mention",
    "model_of",
    "model_on_disk",
    "more_gpus",
    "node_size",
    "offline_switch",
    "one_of",
    "other_tp",
    "pair",
    "port_for",
    "process_rows",
    "ray_head_of",
    "ray_workers",
    "read_json",
    "read_model",
    "server_of",
    "share_a_node",
    "tensor_parallel_problem",
    "tensor_parallel_sizes",
    "visible_count",
    "vllm_version",
    "will_ask_hub",
    "worker_variable",
]
