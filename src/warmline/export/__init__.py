"""A history and the ledger as flat rows with no conversation text, for CSV and PostgreSQL."""
