"""The live view: `frame` draws one moment, and `app` gives it a clock and a keyboard."""
