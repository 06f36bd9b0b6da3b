class WarmlineError(Exception):
    """A problem that the user can fix. The message names the cause and the fix."""


def how_to_add(extra: str) -> str:
    return (
        f"Install warmline again as 'warmline[{extra}] @ git+URL', with uv or pip. "
        f"In a clone, pip install '.[{extra}]'."
    )
