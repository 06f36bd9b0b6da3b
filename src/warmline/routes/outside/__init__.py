"""The opt-in routes, which act from outside a session. A Tender runs each."""
