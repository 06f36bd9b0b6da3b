"""One module a command, each exporting `command`: parse, call, render."""
