"""Files: finding them, reading ranges of their bytes from any store, and inflating them."""
