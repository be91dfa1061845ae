"""`map(processes=True)`: `crew` has the workers, which get `pickling`'s messages through a `channel`."""
