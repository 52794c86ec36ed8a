"""Where a user's commands find their token."""

import os
from pathlib import Path

from rackloop.core.errors import BadInput


def token_path() -> Path:
    """The private file that an agent's first start writes."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "rackloop", "token")


def find_token() -> str | None:
    """RACKLOOP_TOKEN, else the contents of `token_path()`."""
    if token := os.environ.get("RACKLOOP_TOKEN", "").strip():
        return token
    try:
        return token_path().read_text(encoding="utf-8", errors="replace").strip() or None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise BadInput(f"cannot read the token in {token_path()}: {error.strerror}") from None
