"""Write docs/rules.md from the rules of the `config` check."""

import inspect
from pathlib import Path

from rldoctor.plugin import frameworks
from rldoctor_checks.config import LATER_RULES, keys

TARGET = Path(__file__).resolve().parents[1] / "docs" / "rules.md"
INTRODUCTION = """\
# Rules

What `config` demands of a job's settings. [Frameworks](frameworks.md) says what is read, and when they only warn.
`python scripts/generate_rules_doc.py` makes this page from the rules' docstrings; edit those.
"""


def section(title: str, rules: tuple) -> str:
    statements = ((rule.cause, inspect.getdoc(rule.judge).partition("\n\n")[0].replace("\n", " ")) for rule in rules)
    return f"## {title}\n\n| Cause | Rule |\n|---|---|\n" + "".join(
        f"| `{cause}` | {text} |\n" for cause, text in statements
    )


def document() -> str:
    own = [section(one.title, part.RULES) for one in frameworks().values() if (part := one.part("rules"))]
    return "\n".join([INTRODUCTION, section("Any job", (*keys.RULES, *LATER_RULES)), *own])


if __name__ == "__main__":
    TARGET.write_text(document(), encoding="utf-8")
