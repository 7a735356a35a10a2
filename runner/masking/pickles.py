"""Taking the secrets out of a pickle, which then fetches them from the environment when it is loaded."""

import pickle
import pickletools
import struct

from runner.masking import texts, vault

PROTOCOL = 2  # torch's, which has no frames, so that one operation can be replaced by others
REVEAL = pickle.GLOBAL + f"{vault.__name__}\n{vault.revealed.__name__}\n".encode()


def concealed(pickled: bytes) -> bytes:
    """Replace each text that holds a known secret by a call that gives the same text."""
    secrets = {value: name for name, value in vault.kept().items() if _encoded(value) in pickled}
    if not secrets:
        return pickled
    distinct = [value for value in secrets if texts.is_distinct(value)]
    pieces, done = [], 0
    for operation, text, start in pickletools.genops(pickled):
        if operation.name != "BINUNICODE" or not isinstance(text, str) or start is None:
            continue
        if text in secrets or any(value in text for value in distinct):
            without = texts.concealed(text, texts.by_value(text, secrets))
            pieces += [pickled[done:start], REVEAL, _operation_for(without), pickle.TUPLE1, pickle.REDUCE]
            done = start + len(_operation_for(text))
    return b"".join(pieces) + pickled[done:]


def _operation_for(text: str) -> bytes:
    return pickle.BINUNICODE + struct.pack("<I", len(_encoded(text))) + _encoded(text)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
