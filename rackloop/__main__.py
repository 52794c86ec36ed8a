"""`python -m rackloop`."""

from rackloop.cli.main import main

if __name__ == "__main__":
    main()
