"""Making a user's text safe to show and store: without passwords, tokens or terminal escapes."""

import re

# Carries a typed tracking.uri past Hydra, whose launchers write the overrides to disk.
URI_VARIABLE = "TORCH_MATRIX_TRACKING_URI"

_WEB_CREDENTIALS = re.compile(r"(https?://)[^/\s]*@")  # here even a lone user name may be a token
_DATABASE_PASSWORD = re.compile(r"(://[^:/\s]*):[^\n]*@")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e]")
_QUERY_SECRET = re.compile(r"([?&][\w.-]*(?:pass|pwd|token|secret|key|sig|auth)[\w.-]*=)[^&\s'\"]*", re.IGNORECASE)


def without_secrets(text: str) -> str:
    text = _DATABASE_PASSWORD.sub(r"\1@", _WEB_CREDENTIALS.sub(r"\1", text))
    return _QUERY_SECRET.sub(r"\1", text)


def printable(text: object) -> str:
    """The text on one line, with control characters escaped."""
    return _CONTROL.sub(lambda match: " " if match[0].isspace() else repr(match[0])[1:-1], str(text))
