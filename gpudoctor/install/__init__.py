"""Installs frameworks into an environment. Start reading at `core.py`."""
