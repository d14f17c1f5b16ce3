"""Users' tables: reading them and joining them."""
