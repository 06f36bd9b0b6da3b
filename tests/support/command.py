import json

from click.testing import CliRunner

from warmline.cli.main import cli


def warmline(*args, **options):
    """Run the command line in this process. A traceback fails the test."""
    return CliRunner().invoke(cli, [str(arg) for arg in args], catch_exceptions=False, **options)


def warmline_json(*args):
    result = warmline(*args, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)
