"""What can be seen and run of the client from outside it."""
