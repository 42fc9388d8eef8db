"""One Python environment on disk: its packages, receipt, history, hook, lock and transaction."""
