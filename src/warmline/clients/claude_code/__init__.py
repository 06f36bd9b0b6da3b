"""Everything that is particular to Claude Code."""

# This opens the prompt of every beat that is a turn. It is here because hooks must import little.
BEAT_MARK = "warmline keep-warm"
