"""`rackloop agent`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from rackloop.core.garbage import pause_collecting

ConfigFile = Annotated[Path | None, Parameter(help="A TOML file; `rackloop check` validates one.")]
Data = Annotated[
    Path | None, Parameter(help="The store's folder. Default: ~/.local/share/rackloop.")
]
Store = Annotated[
    str | None,
    Parameter(help="Keep the store in Cassandra: `cassandra://HOST[:PORT][,HOST...]/KEYSPACE`."),
]
Listen = Annotated[
    str | None, Parameter(help="HOST:PORT; port 0 takes a free one. Default: 127.0.0.1:8086.")
]
Mqtt = Annotated[
    str | None,
    Parameter(help="A broker to take pushers' frames from: `mqtt://` or `mqtts://HOST`."),
]


def agent(
    *,
    config: ConfigFile = None,
    data: Data = None,
    store: Store = None,
    listen: Listen = None,
    mqtt: Mqtt = None,
) -> None:
    """Receive and store samples, answer queries and run rules.

    It takes pushers' frames and InfluxDB line protocol, and speaks Prometheus's query API.
    Options override the config file. Ctrl-C or SIGTERM stops it cleanly.

    **Examples:**

    ```
    rackloop agent
    rackloop agent --listen 0.0.0.0:8086 --data /var/lib/rackloop
    rackloop agent --store cassandra://db1,db2,db3/rackloop
    rackloop agent --config /etc/rackloop/rackloop.toml
    ```
    """
    pause_collecting()
    # Imported here, so that --help need not load numba.
    from rackloop.server.agent import run
    from rackloop.server.settings import Settings

    run(lambda: Settings.load(config, data, listen, mqtt=mqtt, store_url=store))
