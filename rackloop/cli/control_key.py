"""`rackloop control key`."""

from pathlib import Path

from rackloop.cli.output_file import replacing
from rackloop.cli.terminal import counted
from rackloop.core.commands import SHORTEST_SECRET, node_key
from rackloop.core.errors import BadInput
from rackloop.core.hostlists import expand
from rackloop.core.secret_files import read_secret_file


def key(hosts: str, /, *, secret: Path, into: Path | None = None) -> None:
    """Derive the key with which a node takes commands.

    The secret stays with the controllers. A node gets only its own key, which commands no other.

    **Examples**

    ```
    rackloop control key n001 --secret /etc/rackloop/control.secret
    rackloop control key 'n[001-150]' --secret /etc/rackloop/control.secret --into keys
    ```

    Parameters
    ----------
    hosts
        A hostlist, spelt as in the loop's config.
    secret
        The file that the loop's actuator names as its `secret`.
    into
        A folder for the files HOST.key. Without it, one host's key is printed.
    """
    names = expand(hosts)
    text = read_secret_file(secret)
    if len(text) < SHORTEST_SECRET:
        raise BadInput(f"{secret} must have at least {SHORTEST_SECRET} characters")
    if not names or any("/" in name for name in names):
        raise BadInput(f"{hosts!r} is not a list of host names")
    if into is None:
        if len(names) > 1:
            raise BadInput("for several hosts, name a folder with --into")
        print(node_key(text, names[0]).hex())
        return
    into.mkdir(0o700, parents=True, exist_ok=True)
    for name in names:
        with replacing(into / f"{name}.key", 0o600) as file:
            file.write(f"{node_key(text, name).hex()}\n".encode())
    print(f"wrote {counted(len(names), 'key')} to {into}")
