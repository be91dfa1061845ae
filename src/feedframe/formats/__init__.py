"""One module or package per format: its source, and the function that makes a Frame of it."""
