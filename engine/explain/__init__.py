"""What the compiler made of a model. `recording` gathers the facts, and `text` and `page` present them."""
