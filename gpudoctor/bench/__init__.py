"""Measures whether a GPU is correct and worth using. Start at `core.py`; `payloads/bench/` does the timing."""
