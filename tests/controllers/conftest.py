from tests.analytics.conftest import local  # noqa: F401
