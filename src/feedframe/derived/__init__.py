"""Sources that are made of other plans."""
