from rldoctor.plugin import Check, Context, Evidence, Finding, Level, Outcome, Severity


def run(context: Context) -> Outcome:
    context.progress("looking")
    if not (context.reaches(Level.QUICK) and context.deadline.remaining > 0 and "PATH" in context.host.environ):
        return Outcome.skip("too little to go on")
    server, trainer = context.job.processes
    file = context.workspace.folder("site") / "said"
    child = context.workspace.spawn(["sh", "-c", f"printf hello > {file}"], context.host.environ)
    child.wait(context.deadline)
    tp = server.engine.tp
    seen = {
        "trl": str(context.python.version("trl")),
        "processes": [
            [
                one.framework,
                one.gpus.value,
                one.sync.protocol.value,
                [port.number.value for port in one.ports],
                one.model.value,
            ]
            for one in context.job.processes
        ],
        "calls": [call.url.value for call in trainer.calls],
        "tp": [tp.origin.setting, tp.origin.file, tp.origin.line, tp.value],
        "child": file.read_text(),
    }
    usable = [gpu for gpu in context.gpus() if gpu.usable]
    finding = Finding("licence-expired", Severity.WARN, "It may have run out.", [Evidence("it is old")], "Renew it.")
    return Outcome(f"{len(usable)} of {len(context.host.gpus().gpus)} GPUs", [finding], data={"seen": seen})


check = Check("site", "The site's licence", run, level=Level.QUICK, needs=("config",), after=("ports",))
