from pathlib import Path

import click

from warmline.errors import WarmlineError


@click.command("unenrol")
@click.argument("name", metavar="[SESSION|FOLDER]", default="")
@click.option("--all", "everything", is_flag=True, help="Every session and every pool of workers.")
def command(name: str, everything: bool) -> None:
    """Stop keeping a headless session, or a folder's workers, warm.

    \b
      warmline unenrol 1e53815b
      warmline unenrol ~/fleet
    """
    from warmline.analysis.status import find_session
    from warmline.routes.workers import pool_name
    from warmline.store.database import reading
    from warmline.store.enrolments import enrolment_paths

    if bool(name) == everything:
        raise click.UsageError("Name a session or a folder, or pass --all.")
    paths = enrolment_paths()
    if name and Path(name).is_dir():
        wanted = pool_name(str(Path(name).resolve()))
    else:
        with reading() as db:
            wanted = find_session(db, name)
    matches = [path for path in paths if path.stem.startswith(wanted)]
    if name and len(matches) != 1:
        enrolled = ", ".join(path.stem for path in (matches or paths)[:10]) or "nothing"
        raise WarmlineError(f"{name!r} does not name one session or folder. Kept warm: {enrolled}.")
    for path in matches:
        path.unlink(missing_ok=True)
        click.echo(f"{path.stem} is no longer kept warm.")
