"""The commands, in modules by purpose. Each command parses, calls and renders."""
