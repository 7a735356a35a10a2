"""Keeping the password or token in a URI out of everything that is written down."""

import re

# Carries a typed tracking.uri past Hydra, whose launchers write the overrides to disk.
URI_VARIABLE = "TORCH_MATRIX_TRACKING_URI"

_WEB_CREDENTIALS = re.compile(r"(https?://)[^/\s]*@")  # here even a lone user name may be a token
_DATABASE_PASSWORD = re.compile(r"(://[^:/\s]*):[^\n]*@")
_QUERY_SECRET = re.compile(r"([?&][\w.-]*(?:pass|pwd|token|secret|key|sig|auth)[\w.-]*=)[^&\s'\"]*", re.IGNORECASE)


def without_secrets(text: str) -> str:
    text = _DATABASE_PASSWORD.sub(r"\1@", _WEB_CREDENTIALS.sub(r"\1", text))
    return _QUERY_SECRET.sub(r"\1", text)
