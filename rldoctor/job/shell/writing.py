"""Which files common programs make, edit or remove, told from their arguments and input."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, pairwise

from ...core.frameworks import frameworks
from ..files import CONFIG_SUFFIXES, Files, resolve
from ..pieces import Text, unknown_text, with_holes
from ..program import Argument
from .programs import QUESTIONS
from .state import State

_MAKE_NO_FILES = re.compile(rf"(?!curl){QUESTIONS.pattern}|cat|head|tail|wc|du|df|rm|sleep|dirname|basename|realpath")
_PREPARES = re.compile(
    r"download|prepare|prep_|preprocess|convert|data_process|process_data|(?:make|build|gen\w*|create)_data", re.I
)
_WRITE_ANYWHERE = re.compile(r"wget|tar|unzip|gunzip|gdown|make|bash|sh|.*\.sh")
_EDITS_IN_PLACE = re.compile(r"-[a-zA-Z]*i.*|--in-?place.*")
_EDITOR = re.compile(
    r"(?<![a-z])(?:edit|patch|update|modify|override|render|write|make|create|gen|generate|set)(?![a-z])"
)
_OUTPUT_FLAG = re.compile(r"(?:-[oO]|--(?:out|dest|dst|save)[\w-]*)=")
_CODE_WRITES = re.compile(r"""write|dump|save|['"][wa]\+?['"]""")
_FILE_IN_CODE = re.compile(r"(?<![\w./-])[\w./-]+\.(?:ya?ml|json)\b")
_GIT_UPDATES = {"pull", "checkout", "switch", "restore", "reset", "merge", "rebase", "cherry-pick", "apply", "am"}
_SETS_UP = ("login", "auth", "offline", "disabled", "off")
_INSTALLERS = {"pip", "pip3", "uv", "conda", "mamba", "micromamba"}
# The packages whose release decides a verdict, as an installer is given them.
_DECIDING_NAMES = "|".join(
    [*(re.escape(one.distribution) for one in frameworks().values() if one.id != "ray"), "torch|transformers"]
)
_DECIDING = re.compile(rf"(?:.*/)?({_DECIDING_NAMES})(?:\[.*\])?($|[ =<>~@]|-\d|\.git)", re.I)


def files_after(words: Sequence[Argument], stdin: Text | None, state: State) -> Files:
    """The files after a program has run with these words and this input."""
    files, name = state.files, words[0].basename
    if name in ("rm", "mv"):
        gone = {resolve(word.text, state.cwd) for word in words[1 : -1 if name == "mv" else None] if word.text}
        files = replace(files, removed=files.removed.union(filter(None, gone)))
    files = _with_setup(files, words)
    if _MAKE_NO_FILES.fullmatch(name) or any(name in one.programs for one in frameworks().values()):
        return files
    if _edits_in_place(words) and _may_be_any_config(words):
        files = files.with_configs_edited()
    for target in _overwritten(words, stdin):
        if (path := resolve(target, state.cwd)) and (path in files.written or os.path.isfile(path)):
            files = files.with_written(path, unknown_text(f"`{name}` decides what it holds"))
    files = replace(files, reinstalled=files.reinstalled or _reinstalled(words))
    files = replace(files, updated_by=files.updated_by or _updates_checkout(words, state.cwd))
    files = replace(files, ran_own_program=files.ran_own_program or _is_own_program(words))
    return _with_handed(files, words, state.cwd)


def _with_handed(files: Files, words: Sequence[Argument], cwd: str | None) -> Files:
    """Note the paths that a program is handed, any of which it may make."""
    name = words[0].basename
    texts = [word.text.rpartition("=")[2] for word in words[1:] if not word.why_unknown]
    paths = {path for text in texts if text[:1] not in ("", "-") and (path := resolve(text, cwd))}
    if name == "mkdir":
        return replace(files, folders=files.folders | paths)
    copies_here = name in ("cp", "mv", "rsync", "scp", "ln") and (cwd in paths or words[-1].why_unknown != "")
    anywhere = files.anywhere or _prepares_data(words) or copies_here
    return replace(files, handed=files.handed | (paths - {cwd, "/"}), anywhere=anywhere)


def _prepares_data(words: Sequence[Argument]) -> bool:
    """Whether it downloads, unpacks or prepares files without saying where."""
    steps = [word.basename for word in words[:4] if "=" not in word.text and not word.text.startswith("-")]
    return (
        bool(_WRITE_ANYWHERE.fullmatch(words[0].basename))
        or "clone" in steps
        or any(_PREPARES.search(word.text + word.suffix) for word in words[: len(steps)])
    )


def _is_own_program(words: Sequence[Argument]) -> bool:
    """A Python file or module, other than pip and the frameworks' own."""
    texts = [word.text + word.suffix for word in words[:5]]
    if "-m" in texts[:-1]:
        known = {"pip", *(one.module for one in frameworks().values())}
        return texts[texts.index("-m") + 1].partition(".")[0] not in known
    return any(text.endswith(".py") for text in texts) and any("python" in text for text in texts)


def _updates_checkout(words: Sequence[Argument], cwd: str | None) -> str:
    """Name the step, if it patches or updates a folder that is there now. One that is yet to be cloned was not read."""
    name, texts = words[0].basename, [word.text for word in words[1:]]
    if texts[:1] == ["-C"] and len(texts) > 2:
        cwd, texts = None if words[2].why_unknown else resolve(texts[1], cwd), texts[2:]
    is_git = name == "git" and texts and texts[0] in _GIT_UPDATES
    if not (is_git or name == "patch") or (cwd and not os.path.isdir(cwd)):
        return ""
    return f"git {texts[0]}" if is_git else name


def _with_setup(files: Files, words: Sequence[Argument]) -> Files:
    """Note that it installs packages, or logs in to a service."""
    names = [word.basename for word in words[:6]]
    if {*_INSTALLERS, "poetry", "setup.py"} & set(names) and {"install", "sync", "add", "develop"} & set(names):
        return replace(files, installs=True)
    logins = {program for program, verb in pairwise(names) if verb in _SETS_UP}
    if "-c" in names:
        logins |= {name for word in words if "login(" in word.text for name in re.findall(r"\w+", word.text)}
    return replace(files, logins=files.logins | logins) if logins else files


def _edits_in_place(words: Sequence[Argument]) -> bool:
    """Whether it edits a file in place, also behind another program such as `sudo`, `xargs` or `find`."""
    rest = dropwhile(lambda word: word.basename not in ("sed", "perl", "yq"), words)
    return any(_EDITS_IN_PLACE.fullmatch(word.text) for word in rest)


def _may_be_any_config(words: Sequence[Argument]) -> bool:
    last = words[-1]
    if words[0].basename in ("find", "xargs"):
        return True
    return (
        bool(last.why_unknown) and not last.unset and os.path.splitext("x" + last.suffix)[1] in ("", *CONFIG_SUFFIXES)
    )


def _overwritten(words: Sequence[Argument], stdin: Text | None) -> list[str]:
    name, texts = words[0].basename, [word.text for word in words[1:] if not word.why_unknown]
    if _edits_in_place(words):
        return texts
    if name in ("cp", "mv", "ln", "install", "rsync", "scp") and texts and not words[-1].why_unknown:
        return [texts[-1], *(os.path.join(texts[-1], word.basename) for word in words[1:-1] if word.basename)]
    if "-c" in texts[:4] or stdin:
        code = " ".join([*texts, with_holes(stdin or ())])
        is_python = any(word.basename.startswith("python") for word in words[:4])
        return _FILE_IN_CODE.findall(code) if is_python and _CODE_WRITES.search(code) else []
    return _configs_written(words, texts)


def _configs_written(words: Sequence[Argument], texts: list[str]) -> list[str]:
    """The config files that follow an output flag, or that are given to a script named like an editor."""
    scripts = [word.basename for word in words[:4] if word.basename.endswith((".py", ".sh"))]
    edits = any(_EDITOR.search(script) for script in scripts[:1])
    named = (
        text
        for before, text in pairwise(["", *texts])
        if edits or _OUTPUT_FLAG.match(f"{before}=") or _OUTPUT_FLAG.match(text)
    )
    return [text.rpartition("=")[2] for text in named if text.endswith(CONFIG_SUFFIXES)]


def _reinstalled(words: Sequence[Argument]) -> str:
    """The package that it changes. Given a bare name, an installer keeps the release that is there."""
    texts = [word.text for word in words]
    if "install" not in texts[:5] or not _INSTALLERS & {word.basename for word in words[:4]}:
        return ""
    upgrades = {"-U", "--upgrade", "--force-reinstall", "--reinstall", "-e"} & set(texts)
    return next((found[1] for found in map(_DECIDING.match, texts) if found and (found[2] or upgrades)), "")
