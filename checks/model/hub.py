"""Judge a model that is not on this machine by what the hub says of its name."""

from rldoctor.plugin import Context, Evidence, Level, Outcome, Value, one_line, to_paste
from rldoctor.plugin.inputs import Reading
from rldoctor.plugin.rules import will_ask_hub

CAUSE = "model-access"
_LOGS_IN = frozenset({"hf", "huggingface-cli", "huggingface_hub"})


def not_on_disk(context: Context, reading: Reading, name: Value[str]) -> Outcome:
    process, model = reading.process, name.value or ""
    copy = context.hub_copy(process, model) if reading.inputs.uses_hub else None
    if copy is None:
        can_ask = reading.inputs.uses_hub and will_ask_hub(process, model) and not context.reaches(Level.FULL)
        return Outcome.skip(f"{model} is not on this machine" + "; --level full asks the hub for it" * can_ask)
    evidence = [name.evidence(), Evidence(one_line(f"{copy.refusal}: {copy.problem}".removeprefix(": "), 200))]
    if copy.refusal == "GatedRepoError":
        message = f"{model} is gated, and the job's token, if it has one, gives no access."
        fix = f"Accept its terms at https://huggingface.co/{model}, then log in:" + to_paste("hf auth login")
    elif copy.status in (401, 403, 404):
        message = f"The hub has no model {model} with a config.json, or none that the job's token may see."
        fix = f"Correct {name.origin.setting}. For a private model, log in:" + to_paste("hf auth login")
    else:
        message = f"{model} is not cached, and could not be fetched from here. The job will try the same."
        fix = "Fetch it where the hub can be reached, into the job's cache:" + to_paste(f"hf download {model}")
        return Outcome(f"{model} could not be fetched", [reading.risk(CAUSE, message, evidence, fix)])
    return Outcome(f"the hub refuses {model}", [reading.fault(CAUSE, message, evidence, fix, _doubt(reading, model))])


def _doubt(reading: Reading, model: str) -> str:
    """Why the job may get what we did not."""
    process, trace = reading.process, reading.trace
    if process.files.may_create(trace.resolve(model) or "") or process.files.handed:
        return "an earlier step may make a folder of that name, or fill the cache"
    settings = {name: text for name, text in trace.environ.items() if name.startswith(("HF_", "HUGGING"))}
    is_set_later = any(name not in process.env or process.env[name].value != text for name, text in settings.items())
    in_code = trace.calls("huggingface_hub", "login") or any(
        {"token", "use_auth_token", "cache_dir", "subfolder"} & result.call.kwargs.keys() for result in trace.results
    )
    if trace.environ.open or is_set_later or in_code or _LOGS_IN & process.files.logins:
        return "the job may log in, or use another cache or hub, once it runs"
    return reading.inputs.own_models
