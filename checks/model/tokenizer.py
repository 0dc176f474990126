"""Whether the tokenizer has its files, the special tokens that training needs, and a template for the job's prompts."""

from collections.abc import Iterator
from pathlib import Path

from rldoctor.plugin import Context, Evidence, Finding, Outcome, one_line, shown, to_paste
from rldoctor.plugin.inputs import Form, Reading, Tokenizer, tokenizer_folder
from rldoctor.plugin.rules import CONFIG_LIMIT, VOCABULARIES, Config, read_json

from ..data.rows import form_of
from ..data.sampling import samples_of
from ..data.tokenizing import tokenized

CAUSE = "tokenizer-setup"
_WEIGHTS = ("*.safetensors", "*.bin")
_OTHER_VOCABULARIES = ("*.model", "*.tiktoken", "*vocab*", "tokenization_*.py")
_TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json", "additional_chat_templates", "tekken.json")
# Every other class has special tokens of its own, for where its files name none.
_BARE_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")


def judge_tokenizer(context: Context, reading: Reading) -> Outcome:
    tokenizer = reading.inputs.tokenizer
    folder = tokenizer_folder(context, reading)
    if tokenizer is None or folder is None:
        return Outcome(
            "its tokenizer was not judged: "
            + ("it is not here" if tokenizer else "the job does not show which it loads")
        )
    judge = _Judge(context, reading, tokenizer, folder)
    if not any(any(folder.glob(name)) for name in (*VOCABULARIES, *_OTHER_VOCABULARIES)):
        # A folder with no weights either is a copy of the config, as is kept for sizing a job.
        if not any(any(folder.glob(name)) for name in _WEIGHTS) or "snapshots" in folder.parts or judge.has_own_code:
            # A hub's cache may lack the template's file too.
            is_described = (folder / "tokenizer_config.json").exists() and "snapshots" not in folder.parts
            if is_described and (findings := list(judge.template())):
                return Outcome("its tokenizer has no chat template", findings)
            return Outcome("its tokenizer was not judged: it is not here")
        return Outcome("it has no tokenizer", [judge.no_files()])
    findings = [*judge.special_tokens(), *judge.template()] or list(judge.loading())
    loads = " loads, and" if not tokenized(context, reading).problem else ""
    template = "a chat template" if judge.has_template else "no chat template"
    return Outcome(f"its tokenizer{loads} has {template}", findings)


class _Judge:
    def __init__(self, context: Context, reading: Reading, tokenizer: Tokenizer, folder: Path) -> None:
        self._context, self._reading, self._tokenizer, self._folder = context, reading, tokenizer, folder
        self._name = tokenizer.name.value
        self._config = read_json(folder / "tokenizer_config.json", CONFIG_LIMIT) or Config({})
        self.has_own_code = "auto_map" in self._config.values
        in_files = any((folder / name).exists() for name in _TEMPLATE_FILES)
        processor = read_json(folder / "processor_config.json", CONFIG_LIMIT) or Config({})
        in_configs = any(config.values.get("chat_template") for config in (self._config, processor))
        # What the loaded tokenizer has overrules its files.
        self._loaded = tokenized(context, reading)
        self.has_template = in_files or in_configs or "template" in self._loaded.has

    def _fault(self, message: str, evidence: list[Evidence], fix: str, doubt: str = "") -> Finding:
        doubt = doubt or self._tokenizer.doubt or self._reading.may_change(self._folder)
        doubt = doubt or "the tokenizer has code of its own" * self.has_own_code
        return self._reading.fault(CAUSE, message, [*evidence, self._tokenizer.name.evidence()], fix, doubt)

    def _in_config(self, text: str) -> Evidence:
        return Evidence(text, shown(str(self._folder / "tokenizer_config.json")))

    def no_files(self) -> Finding:
        message = f"{self._name} holds a model but no tokenizer, as when only the model was saved."
        fix = "Save the tokenizer of the model that it came from beside it:" + to_paste(
            f"AutoTokenizer.from_pretrained(BASE_MODEL).save_pretrained({self._name!r})"
        )
        return self._fault(
            message, [Evidence("it has no tokenizer.json or other vocabulary", shown(str(self._folder)))], fix
        )

    def special_tokens(self) -> Iterator[Finding]:
        older = read_json(self._folder / "special_tokens_map.json", CONFIG_LIMIT) or Config({})
        named = {name for config in (self._config, older) for name, token in config.values.items() if token}
        named |= {f"{name}_token" for name in self._loaded.has}
        if (
            "eos_token" in named
            or self._tokenizer.own_tokens
            or self._config.text("tokenizer_class") not in _BARE_CLASSES
        ):
            return
        fix = 'Name the token that ends a text in tokenizer_config.json, as in:\n  "eos_token": "</s>"'
        if "pad_token" in named:
            message = f"The tokenizer of {self._name} has no eos token, so the end of a completion may go unseen."
            yield self._fault(
                message, [self._in_config("it names no eos_token")], fix, "the model's config may name it"
            )
        else:
            message = f"The tokenizer of {self._name} has neither a pad nor an eos token, so no batch can be padded."
            yield self._fault(message, [self._in_config("it names no pad_token and no eos_token")], fix)

    def template(self) -> Iterator[Finding]:
        prompts, tokenizer = self._reading.inputs.prompts, self._tokenizer
        if self.has_template or tokenizer.own_template or prompts is None:
            return
        name, samples = prompts.column.name, samples_of(self._context, self._reading)
        chats = ((sample, row) for sample in samples for row in sample.rows if form_of(row.row.get(name)) is Form.CHAT)
        sample, row = next(chats, (None, None))
        if (row is None or prompts.form is Form.PLAIN) and not prompts.needs_template:
            return
        evidence = [self._in_config("it has no chat_template, and no chat_template.jinja lies beside it")]
        evidence += [row.evidence(f"{name} is a list of messages")] if row else []
        message = f"The tokenizer of {self._name} has no chat template, and the job needs one to render its prompts."
        fix = "Use the model's instruction-tuned variant, or put a chat_template.jinja into its folder."
        yield self._fault(message, evidence, fix, sample.doubt if sample and not prompts.needs_template else "")

    def loading(self) -> Iterator[Finding]:
        answer = self._loaded
        if answer.refused and not self.has_own_code and "trust_remote_code" not in answer.problem:
            message = f"The job's transformers can't load the tokenizer of {self._name}."
            fix = "Copy its files again. If a newer transformers saved them, install that release."
            doubt = "it was loaded without torch, and without the job's own arguments"
            yield self._fault(message, [Evidence(answer.problem)], fix, doubt)
        errors = [(sample, row, error) for sample, row, error in answer.lengths if isinstance(error, str)]
        if errors and self.has_template:
            sample, row, error = errors[0]
            message = (
                f"The chat template of {self._name} refuses {len(errors)} of {len(answer.lengths)} sampled prompts."
            )
            fix = "Give the messages the roles and order that the template takes, or use another template."
            in_few = len(errors) < len(answer.lengths) and "the job may leave those rows out"
            yield self._fault(
                message, [row.evidence(one_line(error, 200))], fix, sample.doubt or in_few or self._tokenizer.retries
            )
