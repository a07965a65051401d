"""A trained model: its recipe, its arrays, and the file that holds them."""
