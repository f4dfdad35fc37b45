"""`python -m leanpix`, which is also how torchrun starts it."""

from leanpix.cli import main

main()
