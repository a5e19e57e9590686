"""Tables, printed a row at a time."""


def print_header(*columns):
    print(f"\n| {' | '.join(columns)} |\n{'| --- ' * len(columns)}|", flush=True)


def print_row(*cells):
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
