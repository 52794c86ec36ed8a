"""`rackloop up`."""

from rackloop.cli.agent import ConfigFile, Data, Listen, Store
from rackloop.core.garbage import pause_collecting


def up(
    *, config: ConfigFile = None, data: Data = None, store: Store = None, listen: Listen = None
) -> None:
    """Monitor this machine: an agent, a local pusher and the default rules.

    It prints where to look and a query to try. `defaults = false` in the config's `[rules]`
    turns the default rules off. Ctrl-C or SIGTERM stops everything cleanly.

    **Examples:**

    ```
    rackloop up
    rackloop up --listen 127.0.0.1:0 --data /tmp/trial
    ```
    """
    pause_collecting()
    # Imported here, so that --help need not load numba.
    from rackloop.server.agent import run
    from rackloop.server.settings import Settings

    run(
        lambda: Settings.load(config, data, listen, default_rules=True, store_url=store),
        with_pusher=True,
    )
