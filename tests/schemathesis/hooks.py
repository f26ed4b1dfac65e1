"""Keeps a generated request from asking for its own 504."""

from typing import Any

import schemathesis


@schemathesis.hook
def before_call(context: schemathesis.HookContext, case: schemathesis.Case, kwargs: dict[str, Any]) -> None:
    timeout = case.body.get("timeout_ms") if isinstance(case.body, dict) else None
    if type(timeout) is int and timeout > 0:
        case.body["timeout_ms"] = max(timeout, 300_000)
