from tests.config.conftest import here  # noqa: F401
