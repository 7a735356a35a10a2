"""Making a user's text safe to show and store: without passwords, tokens or terminal escapes."""

import re

# Carries a typed tracking.uri past Hydra, whose launchers write the overrides to disk.
URI_VARIABLE = "TORCH_MATRIX_TRACKING_URI"

_WEB_CREDENTIALS = re.compile(r"(https?://)[^/\s]*@")  # here even a lone user name may be a token
_DATABASE_PASSWORD = re.compile(r"(://[^:/\s]*):[^\n]*@")
_URI = re.compile(r"\b\w[\w+]{0,40}://\S+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e]")
_QUERY_SECRET = re.compile(r"([?&][\w.-]*(?:pass|pwd|token|secret|key|sig|auth)[\w.-]*=)[^&\s'\"]*", re.IGNORECASE)


def without_secrets(uri: str) -> str:
    """Remove passwords and tokens from one whole URI, whose password may hold any character."""
    uri = _DATABASE_PASSWORD.sub(r"\1@", _WEB_CREDENTIALS.sub(r"\1", uri))
    return _QUERY_SECRET.sub(r"\1", uri)


def scrubbed(text: str) -> str:
    """Remove secrets from the URIs in a text. A URI ends at the next space, except in a `tracking.uri=` argument."""
    return (
        without_secrets(text)
        if re.match(r"\+*tracking\.uri=", text)
        else _URI.sub(lambda uri: without_secrets(uri[0]), text)
    )


def as_text(content: bytes) -> str:
    """Decode a file of any encoding so that `as_bytes` gives every byte back. On Windows, `os.fsdecode` would raise."""
    return content.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def encodable(text: str) -> str:
    """Escape surrogates, which come from file names in another encoding, and which no database or terminal takes."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: object) -> str:
    """The text on one line, with control characters escaped."""
    return _CONTROL.sub(lambda match: " " if match[0].isspace() else repr(match[0])[1:-1], encodable(str(text)))
