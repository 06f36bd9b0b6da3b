"""The HTML report. `shell`, `chart` and `table` know nothing of it, so other pages can use them."""
