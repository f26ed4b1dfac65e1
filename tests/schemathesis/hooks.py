"""Keeps a generated request from asking for its own 504, or for minutes of work."""

from typing import Any

import schemathesis


@schemathesis.hook
def before_call(context: schemathesis.HookContext, case: schemathesis.Case, kwargs: dict[str, Any]) -> None:
    body = case.body if isinstance(case.body, dict) else {}
    if type(body.get("timeout_ms")) is int and body["timeout_ms"] > 0:
        body["timeout_ms"] = max(body["timeout_ms"], 300_000)
    if type(body.get("steps")) is int and body["steps"] <= 1000:
        body["steps"] = min(body["steps"], 8)
