"""The work behind `check`, `fix` and `explain` that touches this machine or its files."""
