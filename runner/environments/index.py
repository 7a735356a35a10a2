"""The user's settings for pip, as uv takes them. uv reads its own by itself, and those come first."""

import ast
import os
import subprocess
import sys
from pathlib import Path

SECTIONS = ("global", "install", ":env:")  # the later ones win
EXTRA = "UV_EXTRA_INDEX_URL"
VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": EXTRA,
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "timeout": "UV_HTTP_TIMEOUT",
    "default-timeout": "UV_HTTP_TIMEOUT",
    "proxy": "ALL_PROXY",
}


def for_uv() -> tuple[dict[str, str], list[str]]:
    """Return uv's environment, and flags for its commands that install. Addresses stay off the command line."""
    settings = _of_pip()
    variables = {VARIABLES[key]: " ".join(value.split()) for key, value in settings.items() if key in VARIABLES}
    if "UV_FIND_LINKS" in variables:
        variables["UV_FIND_LINKS"] = variables["UV_FIND_LINKS"].replace(" ", ",")
    if "UV_HTTP_TIMEOUT" in variables:
        variables["UV_HTTP_TIMEOUT"] = variables["UV_HTTP_TIMEOUT"].partition(".")[0]
    if "extra-index-url" in settings:
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # pip looks in all of them
    has_no_index = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return variables | dict(os.environ), ["--no-index"] if has_no_index else []


def _of_pip() -> dict[str, str]:
    """Ask pip, which knows where its files are. An environment without pip has the settings of its base."""
    for python in sys.executable, Path(sys.base_prefix, "bin", "python3"):
        if Path(python).exists():
            done = subprocess.run(
                [python, "-m", "pip", "config", "list"], cwd=sys.prefix, capture_output=True, text=True
            )
            if done.returncode == 0:
                return _parsed(done.stdout)
    return {name[4:].lower().replace("_", "-"): value for name, value in os.environ.items() if name[:4] == "PIP_"}


def _parsed(listing: str) -> dict[str, str]:
    entries = dict(line.split("=", 1) for line in listing.splitlines() if "=" in line)
    return {
        name.removeprefix(f"{section}."): ast.literal_eval(value)
        for section in SECTIONS
        for name, value in entries.items()
        if name.startswith(f"{section}.")
    }
