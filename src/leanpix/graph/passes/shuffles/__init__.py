"""Folding channel shuffles into the weights of the Convs around them."""
