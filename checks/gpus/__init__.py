"""The GPUs that the job would get: visible, enough, free and sound."""

from collections import Counter

from rldoctor.plugin import Check, Context, Level, Outcome, listing, size
from rldoctor.plugin.machine import Gpu, claims, job_gpus

from .driver import without_gpus
from .health import health_findings
from .kernel import run_kernels
from .occupancy import occupancy_findings
from .sharing import sharing_findings
from .visibility import visibility_findings

_NOTABLE_CACHE = 2 << 30


def run(context: Context) -> Outcome:
    inventory = context.host.gpus()
    if inventory.problem or not inventory.gpus:
        return without_gpus(context, inventory)
    claimed = claims(context.job, inventory)
    if not claimed:
        return Outcome.skip("the job takes no GPU here, or which ones is not known before it runs")
    findings = []
    for claim in claimed:
        findings += visibility_findings(context, claim)
        findings += health_findings(context, claim)
        findings += occupancy_findings(context, claim)
        findings += sharing_findings(context, claim)
    findings = list({finding.message: finding for finding in findings}.values())
    gpus = job_gpus(context.job, inventory)
    if not gpus:
        return Outcome.skip(f"CUDA_VISIBLE_DEVICES shows none of the {len(inventory.gpus)} GPUs here", findings)
    summary = f"{_describe(gpus)}, driver {inventory.driver}"
    data = {"gpus": [{key: getattr(gpu, key) for key in ("index", "uuid", "name", "total", "used")} for gpu in gpus]}
    if not context.reaches(Level.FULL):
        return Outcome(summary, findings, data)
    kernels = run_kernels(context, claimed)
    return Outcome(f"{summary}; {kernels.summary}", [*findings, *kernels.findings], data, baseline=kernels.baseline)


def _describe(gpus: list[Gpu]) -> str:
    models = ", ".join(f"{number} x {name}" for name, number in Counter(gpu.name for gpu in gpus).items())
    kinds: dict[str, list[str]] = {}
    for gpu in gpus:
        kinds.setdefault("free" if gpu.usable else "in use" if gpu.occupied else "faulty", []).append(gpu.label)
    states = "; ".join(f"GPU {listing(labels)} {kind}" for kind, labels in kinds.items())
    cached = max(gpu.file_cache for gpu in gpus)
    cache = f"; the kernel's file cache holds up to {size(cached)} of a card" if cached > _NOTABLE_CACHE else ""
    return f"{states} ({models}{cache})"


check = Check("gpus", "The job's GPUs are visible, enough, free and sound", run)
