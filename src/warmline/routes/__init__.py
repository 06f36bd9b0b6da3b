"""Ways to deliver a beat. Each turns outside facts into core events and sends what is decided."""
