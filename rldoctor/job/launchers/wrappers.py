"""Programs that only run another: `env`, `nohup`, `timeout` and their kin."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..command import Launch
from ..flags import word_value
from ..program import Argument
from .base import Context, after_assignments, detached, in_folder, starting, with_variables_in_doubt


@dataclass(frozen=True)
class Wrapper:
    valued: tuple[str, ...] = ()  # the options that take the next word
    operands: int = 0  # the words between the options and the command
    detaches: tuple[str, ...] = ()

    def __call__(self, launch: Launch, context: Context) -> Launch:
        options, words = self.split(launch.arguments)
        started = starting(launch, launch.target.basename, words[self.operands :])
        return detached(started) if any(option in self.detaches for option, _ in options) else started

    def split(self, arguments: Sequence[Argument]) -> tuple[list[tuple[str, Argument]], list[Argument]]:
        options, words = [], list(arguments)
        while words and words[0].text.startswith("-") and (word := words.pop(0)).text != "--":
            name, equals, attached = word.text.partition("=")
            takes_next = name in self.valued and not equals and words
            options.append((name, words.pop(0) if takes_next else replace(word, text=attached, pieces=())))
        return options, words


WRAPPERS = {
    "nohup": Wrapper(),
    "unbuffer": Wrapper(),
    "exec": Wrapper(("-a",)),
    "time": Wrapper(("-f", "--format", "-o", "--output")),
    "timeout": Wrapper(("-s", "--signal", "-k", "--kill-after"), operands=1),
    "setsid": Wrapper(detaches=("-f", "--fork")),
    "stdbuf": Wrapper(("-i", "-o", "-e", "--input", "--output", "--error")),
    "nice": Wrapper(("-n", "--adjustment")),
    "ionice": Wrapper(("-c", "-n", "--class", "--classdata")),
    "taskset": Wrapper(operands=1),
    "numactl": Wrapper(
        ("-N", "-m", "-C", "-i", "-p", "--cpunodebind", "--membind", "--physcpubind", "--interleave", "--preferred")
    ),
}


def env(launch: Launch, context: Context) -> Launch:
    options, words = Wrapper(("-u", "--unset", "-C", "--chdir")).split(launch.arguments)
    variables = dict(launch.command.env)
    for option, value in options:
        if option in ("-", "-i", "--ignore-environment"):
            variables.clear()
        elif option.startswith(("-u", "--unset")):
            variables.pop(value.text or option[2:], None)
        elif option in ("-C", "--chdir"):
            launch = in_folder(launch, word_value(value, option))
    launch, rest = after_assignments(replace(launch, command=replace(launch.command, env=variables)), words)
    while len(rest) > 1 and rest[0].may_split:
        command = replace(launch.command, env_uncertain=f"`env` may set it: {rest[0].why_unknown}")
        launch, rest = after_assignments(replace(launch, command=command), rest[1:])
    return starting(launch, "env", rest)


def sudo(launch: Launch, context: Context) -> Launch:
    options, words = Wrapper(("-u", "--user", "-g", "--group")).split(launch.arguments)
    if not any(option in ("-E", "--preserve-env") for option, _ in options):
        launch = with_variables_in_doubt(launch, "sudo passes on only the variables that its policy keeps")
    launch, rest = after_assignments(launch, words)
    return starting(launch, "sudo", rest)


def rldoctor(launch: Launch, context: Context) -> Launch:
    """Unwrap `rldoctor run [options] -- COMMAND`."""
    words = [word.text for word in launch.arguments]
    runs = words[:1] == ["run"] and "--" in words
    return starting(launch, "rldoctor run", launch.arguments[words.index("--") + 1 :]) if runs else launch
