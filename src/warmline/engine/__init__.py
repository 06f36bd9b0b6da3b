"""Carries out the machine's commands: bookings, the budget, ownership and timers."""
