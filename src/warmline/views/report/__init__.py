"""The HTML report. Charts are laid out here as shares of their box; templates only place them."""
