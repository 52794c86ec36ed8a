from tests.wire.parsing import new_parsing, parse  # noqa: F401
