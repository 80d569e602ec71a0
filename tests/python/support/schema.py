"""Validates events and audit logs with configs/monitoring.schema.json. A key that the schema lacks is an error."""

import json

from jsonschema import Draft202012Validator

from deployment import SOURCE

SCHEMA = json.loads((SOURCE / "configs/monitoring.schema.json").read_text())
PARTS = {"sent", *SCHEMA["$defs"]["event"]["properties"]["event"]["enum"]}  # Each is only a part of its object.
LINES_FROM_EACH_END = 30
FILES = [
    ("event", "**/events.jsonl"),
    ("audit", "**/audit/*/*.jsonl"),
    ("agent_audit", "*/audit.jsonl"),
]


def closed(node):
    if not isinstance(node, dict):
        return node
    copy = {key: closed(value) for key, value in node.items()}
    return {**copy, "unevaluatedProperties": False} if "required" in node else copy


STRICT = {name: node if name in PARTS else closed(node) for name, node in SCHEMA["$defs"].items()}


def check(kind, message):
    Draft202012Validator({"$defs": STRICT, "$ref": f"#/$defs/{kind}"}).validate(message)
    return message


def check_output(out):
    for kind, pattern in FILES:
        for file in filter(lambda each: each.is_file(), out.glob(pattern)):
            lines = file.read_text().split("\n")[:-1]
            for line in {*lines[:LINES_FROM_EACH_END], *lines[-LINES_FROM_EACH_END:]}:
                check(kind, json.loads(line))
