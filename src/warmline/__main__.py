import sys


def main() -> None:
    match sys.argv[1:]:
        # The client runs these two at every redraw, and click alone would use up their time.
        case ["statusline"] | ["statusline", "--after", _] as words:
            from warmline.cli.statusline import print_line

            print_line(*words[2:])
        case _:
            import gc

            gc.set_threshold(100_000)  # reports build many objects, and hardly any cycles
            try:
                from warmline.cli.main import cli

                cli(prog_name="warmline")
            except KeyboardInterrupt:  # before click has loaded
                sys.exit("\nAborted!")
            finally:
                gc.freeze()  # nor need they be searched for any on the way out


if __name__ == "__main__":
    main()
