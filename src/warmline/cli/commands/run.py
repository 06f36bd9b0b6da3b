import os
import signal

import click

from warmline.cli.options import Duration


@click.command(
    "run", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False}
)
@click.option(
    "--for",
    "for_s",
    type=Duration(),
    default="24h",
    show_default=True,
    help="Stop keeping it warm this long after the latest launch.",
)
@click.option(
    "--while",
    "while_pid",
    type=click.IntRange(1, 2**31 - 1),
    metavar="PID",
    help="Stop when this process ends, such as your agent's own.",
)
@click.argument("argv", metavar="claude -p ...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(for_s: float, while_pid: int | None, argv: tuple[str, ...]) -> None:
    """Run a headless turn, and keep its session warm until the next.

    Put it before the command that your agent already runs. It records the flags, folder and
    environment, starts `warmline watch` if need be, and then becomes that command.

    \b
      warmline run claude -p --output-format json "Start the review"
      warmline run --while $$ claude -p --resume "$SESSION" "Next file"
    """
    from warmline.engine.daemon.instance import ensure_daemon
    from warmline.routes.enrolment import enrol, find_program

    words = [find_program(argv[0]), *argv[1:]]
    try:
        words = enrol(words, for_s, while_pid)
        ensure_daemon()
    except Exception as error:  # the user's command must run even if enrolment fails
        click.echo(f"warmline: this session is not kept warm. {error}", err=True)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # exec would inherit Python's SIG_IGN
    os.execv(words[0], words)
