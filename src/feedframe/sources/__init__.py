"""Where rows come from: the `contract`, and helpers that meet it for `records`, `tables` and `random_access`."""
