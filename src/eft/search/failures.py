"""Why an attempt was invalid, under a name that the attempts which failed alike have in common."""

import re

from eft.records import Transition, timed_out

# Patterns of our own messages. The first that matches gives the name.
_OF_A_REPLY = {
    "prompt refused": r"^the server refused",
    "prompt too long": r"^the prompt exceeds",
    "reply cut off": r"^the reply was cut off",
    "no edit": r"^no (SEARCH/REPLACE|code) block",
    "edit does not match": r"SEARCH blocks match nothing",
    "program too long": r"^the child is longer",
}
_OF_A_PROGRAM = {
    "timed out": r"^(timed out after|took more than [\d.]+ s)",
    "out of memory": r"^(used more than [\d.]+ GB|MemoryError)",
    "over a limit": r"^(printed|returned|started|wrote) more than \d",
    "denied by confinement": r"Confinement denied",
    "does not compile": r"^it does not compile",
    "exited": r"^(SystemExit|(the program )?exited)",
    "invalid answer": r"^the verifier raised",  # its exception is not the program's
}
_EXCEPTION = re.compile(r"\b([A-Z][A-Za-z]{1,40}(?:Error|Exception))(?::|$)")


def failure_text(transition: Transition) -> str | None:
    """What went wrong with the reply or the child, in full. None unless the attempt was invalid."""
    if transition.outcome != "invalid":
        return None
    return transition.error or str(transition.child_metrics.get("error") or "the evaluator marked it as invalid")


def failure_reason(transition: Transition) -> str | None:
    """A few words, or the name of the exception that the child raised. None unless the attempt was invalid."""
    text = failure_text(transition)
    if text is None:
        return None
    if transition.child_code is None:
        return _first_match(_OF_A_REPLY, text) or "malformed edit"
    if reason := _first_match(_OF_A_PROGRAM, text):
        return reason
    if exception := _EXCEPTION.search(text):
        return exception[1]
    return "timed out" if timed_out(transition.child_metrics) else "invalid answer"


def _first_match(patterns: dict[str, str], text: str) -> str | None:
    return next((name for name, pattern in patterns.items() if re.search(pattern, text)), None)
