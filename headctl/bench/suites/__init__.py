"""One module for each part of `headctl bench`."""
