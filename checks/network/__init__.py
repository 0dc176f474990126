"""Names, the interface that each library will pick, and RDMA. `--cluster` adds real traffic between the nodes."""

from rldoctor.plugin import Check, Context, Outcome
from rldoctor.plugin.machine import local_addresses

from . import fabric, interfaces, names
from .situation import situations


def run(context: Context) -> Outcome:
    if not context.job.local_processes:
        return Outcome.skip("the job runs on other machines; check those with --cluster")
    cases = situations(context, local_addresses())
    main = cases[0]
    rdma = fabric.read_fabric(context, main)
    findings = [
        finding
        for case in cases
        for finding in (
            *names.judge(case),
            *interfaces.judge(case, context, rdma.usable),
            *fabric.judge(case, rdma),
        )
    ]
    parts = [*names.describe(main), *interfaces.describe(main), str(rdma)]
    if main.spans_nodes and not context.options.cluster:
        parts.append("no peer was called (--cluster does that)")
    data = {"picks": {pick.library: pick.address and str(pick.address) for pick in main.picks}}
    return Outcome("; ".join(parts), list({finding.message: finding for finding in findings}.values()), data)


check = Check("network", "Names, interfaces and RDMA", run)
