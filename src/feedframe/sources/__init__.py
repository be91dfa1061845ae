"""What all formats share: the Source contract, files, and the two ways to hold a window (decoded, or as records)."""
