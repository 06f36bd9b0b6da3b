"""Importing this checks that the `anthropic` SDK is installed, and new enough."""

from warmline.errors import how_to_add

LEAST_VERSION = (2, 2)

try:
    from anthropic import __version__ as found
except ModuleNotFoundError as error:
    error.add_note(f"warmline.sdk needs the SDK. {how_to_add('anthropic')}")
    raise

if tuple(map(int, found.split(".")[:2])) < LEAST_VERSION:
    raise ImportError(
        f"warmline.sdk needs anthropic {LEAST_VERSION[0]}.{LEAST_VERSION[1]} or later, and this is "
        f"{found}. Run `pip install --upgrade anthropic`, or keep this version and run "
        "`warmline proxy` from another environment."
    )
