"""`gpudoctor tune`: tries settings on this card, and keeps those that help. Start at `core.py`."""
