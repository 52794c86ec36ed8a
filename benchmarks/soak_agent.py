"""`rackloop demo`, which reads no config, with a file of further tables that SIGHUP reads again."""

import logging
import sys
from pathlib import Path

from rackloop.core.clock import HOUR
from rackloop.core.config import Config
from rackloop.server import demo
from rackloop.simulator.live.site import site_config


def main(data, address, further):
    def config(mail_port):
        tables = site_config(mail_port).tables
        for name, more in Config.load(Path(further)).tables.items():
            is_list = isinstance(more, list)
            tables[name] = tables.get(name, []) + more if is_list else tables.get(name, {}) | more
        return Config(tables)

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    demo.run(Path(data), address, HOUR, config)


if __name__ == "__main__":
    main(*sys.argv[1:])
