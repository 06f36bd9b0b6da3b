"""Ways to deliver a beat. Each turns outside facts into core events and sends what is decided."""

# The routes whose beats are turns, and so stand in a transcript.
VISIBLE_ROUTES = ("wake", "channel", "terminal", "workers")
# The library's, whose threads are a program's conversations.
SDK_ROUTE = "sdk"
