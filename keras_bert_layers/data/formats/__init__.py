"""A reader for each format. `data/opening.py` chooses among them."""
