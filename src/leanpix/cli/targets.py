"""`leanpix targets`."""

import json as json_format

from leanpix.graph.targets.files import locate, read_table, shipped_names

CHECKED = {"compiler": "the vendor's compiler", "documents": "documents only"}


def command(name: str | None = None, /, *, json: bool = False) -> None:
    """List the NPUs that check and optimize know, or print the file of one, to read or to start your own from.

    For example:

    ```
    leanpix targets
    leanpix targets rk3588 > my-chip.toml
    ```

    Args:
        name: The target whose file to print.
        json: Print JSON.
    """
    if name is not None:
        path = locate(name)
        table = read_table(path)
        print(json_format.dumps(table, indent=1, default=str) if json else path.read_text(encoding="utf-8").rstrip())
        return
    tables = [read_table(locate(shipped)) for shipped in shipped_names()]
    rows = [{key: table[key] for key in ("name", "description", "checked")} for table in tables]
    if json:
        print(json_format.dumps(rows, indent=1))
        return
    print(f"{'target':9}{'checked against':24}chip")
    for row in rows:
        print(f"{row['name']:9}{CHECKED[row['checked']]:24}{row['description']}")
