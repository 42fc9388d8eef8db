"""`gpudoctor fit`: whether a model fits in a card's memory. Start at `core.py`."""
