"""From NumPy batches to each framework's types. A framework is imported only when its converter is made."""
