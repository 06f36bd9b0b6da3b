import click


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the script for Tab completion in your shell.

    It completes commands, options, session ids and settings. Save it once, as below, and open a
    new shell. Bash must be 4.4 or later, and zsh must have run compinit.

    \b
      warmline completion bash >> ~/.bashrc
      warmline completion zsh >> ~/.zshrc
      warmline completion fish > ~/.config/fish/completions/warmline.fish
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    kind = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    script = kind(ctx.find_root().command, {}, "warmline", "_WARMLINE_COMPLETE").source()
    click.echo(f"\n{script}")  # the file that it is appended to may not end its last line
