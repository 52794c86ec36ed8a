"""What a starting agent tells its user."""

import asyncio
import contextlib
import os
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from numba.core import event

from rackloop.client.connection import DEFAULT_URL
from rackloop.client.credentials import token_path
from rackloop.core.clock import MINUTE, Clock
from rackloop.core.errors import RackloopError
from rackloop.core.jit import unwritable_cache
from rackloop.core.labels import Matcher
from rackloop.core.series import NAME
from rackloop.server.settings import Settings
from rackloop.server.version import VERSION
from rackloop.storage.reader import Reader

AGENT_METRIC = "rackloop_cpu_seconds_total"
PUSHER_METRIC = "node_load1"
PUSHER_WAIT_SECONDS = 90


class CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the wait when numba finds a kernel missing from its cache."""

    given = False

    def on_start(self, _: object) -> None:
        if self.given:
            return
        self.given = True
        if folder := unwritable_cache():
            say(
                f"Compiling the kernels, as every start must while {folder} cannot be written. "
                "Set XDG_CACHE_HOME to a folder that can."
            )
        else:
            say("First start: compiling the kernels, which takes a while. Later starts are quick.")

    def on_end(self, _: object) -> None:
        pass


@contextlib.contextmanager
def noting_compilation() -> Iterator[CompileNotice]:
    notice = CompileNotice()
    with event.install_listener("numba:compile", notice):
        yield notice


def greet(settings: Settings, url: str, sign_in_path: str) -> None:
    from_env = os.environ.get("RACKLOOP_TOKEN", "").strip()
    say(
        f"rackloop {VERSION} is listening on {url}\n"
        f"  Data:  {settings.store.place}\n"
        f"  Token: {'from RACKLOOP_TOKEN' if from_env else token_path()}\n"
        f"  Open:  {url}{sign_in_path}\n"
        f"  Try:   {_query_command(AGENT_METRIC, url)}"
    )


async def announce_first_reading(store: Reader, url: str, clock: Clock) -> None:
    """The pusher waits for its tick, and a query is only worth suggesting once it has an answer."""
    with contextlib.suppress(TimeoutError, RackloopError):
        async with asyncio.timeout(PUSHER_WAIT_SECONDS):
            while not await asyncio.to_thread(_is_fresh, store, PUSHER_METRIC, clock()):
                await asyncio.sleep(0.2)
        say(f"This machine's sensors are arriving.\n  Try:   {_query_command(PUSHER_METRIC, url)}")


def _query_command(metric: str, url: str) -> str:
    return command(url, "query", metric)


def command(url: str, *arguments: str) -> str:
    """To be typed in another terminal."""
    words = [*_program(), *arguments]
    if url != DEFAULT_URL or os.environ.get("RACKLOOP_URL", url) != url:
        words += ["--url", url]
    return shlex.join(words)


def _is_fresh(store: Reader, metric: str, now_ns: int) -> bool:
    series = store.select([Matcher(NAME, "=", metric)], now_ns - MINUTE, now_ns)
    return len(store.read(series, now_ns - MINUTE, now_ns).times) > 0


def _program() -> list[str]:
    """This installation's command, as a shell in the working directory would find it."""
    script = Path(sysconfig.get_path("scripts"), "rackloop")
    if not script.exists():
        return [sys.executable, "-m", "rackloop"]
    if (found := shutil.which("rackloop")) and script.samefile(found):
        return ["rackloop"]
    if script.parent.parent.is_relative_to(Path.cwd()):
        return [str(script.relative_to(Path.cwd()))]
    return [str(script)]


def say(text: str) -> None:
    # A closed pipe or a full disk behind stdout is no reason to stop serving.
    with contextlib.suppress(OSError):
        print(text, flush=True)
