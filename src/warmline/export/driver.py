"""PostgreSQL's driver is an extra, so what needs it asks here first."""

from importlib.util import find_spec

from warmline.errors import WarmlineError


def require_driver() -> None:
    if not find_spec("psycopg"):
        raise WarmlineError(
            "PostgreSQL needs its driver: in warmline's clone, pip install '.[postgres]'."
        )
