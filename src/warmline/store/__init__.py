"""What warmline keeps on disk: settings and the ledger."""
