"""Questions asked of a history or the ledger, answered as plain result objects."""
