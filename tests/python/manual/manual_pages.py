"""Reads a page of the manual as its fenced blocks and the comments that tell the tests what to do."""

import json
import re
import subprocess
from dataclasses import dataclass

import yaml

COMMENT = r"<!-- ((?:test|not run):[^\n]*?) -->"
STEP = re.compile(rf"^(?:{COMMENT}\n)?```(\w*)\n(.*?)^```$|^{COMMENT}$", re.MULTILINE | re.DOTALL)


@dataclass
class Block:
    directive: str
    """The comment on the line before the block, or nothing."""
    language: str
    text: str


@dataclass
class Directive:
    """A comment that has no block."""

    text: str


def prose_of(page):
    return STEP.sub("", page)


def steps_of(page):
    assert not re.search("```|~~~|<!--", prose_of(page)), "a fence or a comment is indented, open or of an unknown form"
    return [
        Directive(alone) if alone else Block(directive, language, text)
        for directive, language, text, alone in STEP.findall(page)
    ]


def parse(block):
    """Raises if the block is not well formed in its language."""
    match block.language:
        case "sh":
            subprocess.run(["bash", "-n"], input=block.text, text=True, check=True)
        case "python":
            compile(block.text, "the block", "exec")
        case "json":
            json.loads(block.text)
        case "yaml":
            yaml.safe_load(block.text)
        case other:
            assert other in {"text", "diff", "cpp", "cmake"}, f"a block has the language {other!r}"
