"""Writing a model in another version of the standard operators, older or newer."""
