"""What every command prints the same way."""

import sys


def complain(problem: BaseException | str) -> None:
    """Print a problem as one line on stderr."""
    if isinstance(problem, OSError) and problem.filename:
        problem = f"{problem.filename}: {problem.strerror}"
    print("leanpix:", " ".join(str(problem).splitlines()), file=sys.stderr)
