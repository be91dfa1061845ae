"""A frame's column steps without its data: `recipe` finds them, `requests` takes values in, `transform` runs them."""
