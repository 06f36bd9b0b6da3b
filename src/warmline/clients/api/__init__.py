"""The requests that warmline's own library and proxy have logged."""
