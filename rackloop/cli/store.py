"""rackloop store: its three commands, of which copy and verify open stores themselves."""

import re
from contextlib import closing
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter
from msgspec.structs import replace
from rich.filesize import decimal as format_bytes

from rackloop.cli.progress import progress
from rackloop.cli.store_delete import delete
from rackloop.cli.terminal import counted, printable_lines
from rackloop.core.config import Config
from rackloop.core.errors import BadInput, Damaged
from rackloop.storage.config import StoreConfig

ConfigFile = Annotated[
    Path | None, Parameter(help="A TOML file whose `[store.cassandra]` has the login and TLS.")
]

store = App(
    name="store",
    help="""Back up, move or verify a store, or delete samples from it.

    **Examples**

    ```
    rackloop store copy /var/lib/rackloop /backup/rackloop
    rackloop store verify /backup/rackloop
    rackloop store delete '{host="n01"}' --since 2h
    ```
    """,
)


@store.command(sort_key=0)
def copy(
    source: Annotated[str, Parameter(name="FROM")],
    target: Annotated[str, Parameter(name="TO")],
    /,
    *,
    config: ConfigFile = None,
) -> None:
    """Back up, restore or move a store, while its agents keep running.

    Repeat the command to resume a copy, or to bring it up to date: only what is new travels.

    **Examples**

    ```
    rackloop store copy /var/lib/rackloop /backup/rackloop
    rackloop store copy /var/lib/rackloop cassandra://db1/rackloop
    rackloop store copy cassandra://db1/rackloop /backup/rackloop --config rackloop.toml
    ```

    Parameters
    ----------
    source
        A store's folder, or `cassandra://HOST[:PORT]/KEYSPACE`. It is only read.
    target
        A new folder or keyspace, or an earlier copy of the same store that no agent has used.
    """
    from rackloop.storage.copying import copy_store

    settings = _settings(config)
    stores = _at(source, settings), _at(target, settings)
    with progress("copying", 1) as advance:
        copied = copy_store(*stores, advance)
    _print_faults(copied.faults)
    print(
        f"Copied {format_bytes(copied.size)} to {target}: {counted(copied.parts, 'part')} "
        f"({copied.new_parts:,} new, {copied.dropped_parts:,} dropped) "
        f"and {counted(copied.records, 'journal record')}."
    )
    if copied.faults:
        raise Damaged(
            f"{source} has {counted(len(copied.faults), 'fault')}, and the rest was copied; "
            "`rackloop store verify` names the series"
        )


@store.command(sort_key=1)
def verify(
    place: Annotated[str | None, Parameter(name="STORE")] = None, /, *, config: ConfigFile = None
) -> None:
    """Read and decode all of a store, and name what is damaged. Its agents may keep running.

    **Examples**

    ```
    rackloop store verify
    rackloop store verify /backup/rackloop
    rackloop store verify cassandra://db1/rackloop --config rackloop.toml
    ```

    Parameters
    ----------
    place
        A store's folder, or `cassandra://HOST[:PORT]/KEYSPACE`.
        Default: the config file's store, else ~/.local/share/rackloop.
    """
    from rackloop.storage.backends.opening import open_existing
    from rackloop.storage.verifying import verify_store

    settings = _settings(config) if place is None else _at(place, _settings(config))
    with closing(open_existing(settings)) as backend, progress("verifying", 1) as advance:
        found = verify_store(backend, settings.place, advance)
    _print_faults(found.faults)
    if found.faults:
        raise Damaged(f"{settings.place} has {counted(len(found.faults), 'fault')}")
    print(
        f"{settings.place} is whole: {counted(found.samples, 'sample')}, "
        f"{found.series:,} series, {counted(found.parts, 'part')}, {format_bytes(found.size)}."
    )


store.command(delete, sort_key=2)


def _settings(config: Path | None) -> StoreConfig:
    return Config.load(config).section("store", StoreConfig)


def _at(place: str, settings: StoreConfig) -> StoreConfig:
    if not place:
        raise BadInput("name a store's folder or URL")
    if re.match(r"cassandra:|\w+:/", place):  # a mistyped URL must not become a folder
        return replace(settings, url=place)
    return replace(settings, url=None, data=Path(place))


def _print_faults(faults: list[str]) -> None:
    for fault in faults:
        print(printable_lines(fault))
