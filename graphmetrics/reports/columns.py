"""Aligned columns of text, for every table on the terminal."""

from collections.abc import Collection, Sequence


def aligned(rows: Sequence[Sequence[str]], *, right: Collection[int] = ()) -> list[str]:
    """An indented line for each row. Colour codes take no room, and wide characters two places."""
    from prettytable import PrettyTable

    table = PrettyTable(header=False, border=False, padding_width=0, left_padding_width=2)
    table.add_rows([list(row) for row in rows])
    for at, name in enumerate(table.field_names):
        table.align[name] = "r" if at in right else "l"
    return [line.rstrip() for line in table.get_string().splitlines()]
