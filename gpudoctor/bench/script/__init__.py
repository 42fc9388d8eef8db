"""`bench SCRIPT`: measures the user's own training script, and says why it is slow. Start at `core.py`."""
