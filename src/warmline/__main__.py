def main() -> None:
    from warmline.cli.main import cli

    cli(prog_name="warmline")


if __name__ == "__main__":
    main()
