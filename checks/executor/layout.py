"""One rollout engine's parallel layout, and the ways to change it."""

from dataclasses import dataclass, field

from rldoctor.plugin import Engine, Evidence, Process, Value, engine_edit, known, to_paste
from rldoctor.plugin.rules import Model, tensor_parallel_sizes


@dataclass(frozen=True)
class Layout:
    """A size that is absent or unknown counts as 1, which no rule refuses."""

    process: Process
    engine: Engine
    tp: int
    pp: int
    executor: str | None
    model: Model | None = field(default=None, compare=False)

    def __str__(self) -> str:
        executor = f"the {self.executor} executor" if self.executor else "its default executor"
        tp = "?" if self.engine.tp and self.engine.tp.value is None else self.tp
        return f"TP {tp} x PP {self.pp} with {executor}"

    @property
    def model_name(self) -> str:
        return known(self.process.model) or "the model"

    @property
    def workers(self) -> int:
        return self.tp * self.pp

    @property
    def cause(self) -> str:
        return "pp-executor-unsupported" if self.pp > 1 else "parallel-layout"

    @property
    def is_worth_asking(self) -> bool:
        """Whether to ask vLLM itself, which takes many seconds.

        Every release runs one worker with its usual executor.
        """
        return self.workers > 1 or bool(self.engine.executor and not self.engine.executor.origin.default)

    def evidence(self) -> list[Evidence]:
        sizes = (self.engine.pp, self.engine.tp) if self.pp > 1 else (self.engine.tp,)
        return [value.evidence() for value in (self.engine.executor, *sizes) if value]

    def fix_executor(self, name: str) -> str:
        return f"Use the {name} executor:" + to_paste(engine_edit(self.process, "executor", name))

    def fix_without_pp(self, *, pp_is_a_setting: bool = True) -> str:
        """The same GPUs under tensor parallelism alone, or as many of them as the model's heads allow."""
        sizes = tensor_parallel_sizes(self.model, self.workers) if self.model else []
        tp = max((size for size in sizes if self.workers % size == 0), default=self.workers)
        if not pp_is_a_setting and self.engine.pp:
            advice, no_pp = f"Remove {self.engine.pp.origin.setting}", ""
        else:
            advice, no_pp = "Set PP to 1", engine_edit(self.process, "pp", 1)
        larger_tp = engine_edit(self.process, "tp", tp)
        return f"{advice}, and split the model by tensor parallelism alone:" + to_paste(no_pp, larger_tp)


def layout_of(process: Process, model: Model | None = None) -> Layout:
    engine = process.engine or Engine()
    tp, pp = max(known(engine.tp) or 1, 1), max(known(engine.pp) or 1, 1)
    return Layout(process, engine, tp, pp, known(engine.executor), model)


def unknown_setting(layout: Layout) -> Value[object] | None:
    """One that the verdict hangs on, but that only running the job could tell."""
    engine = layout.engine
    deciding = (engine.pp, engine.executor, engine.tp if layout.executor == "uni" else None)
    return next((value for value in deciding if value and value.value is None), None)
