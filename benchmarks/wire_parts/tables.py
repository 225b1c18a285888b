"""Results as Markdown."""

from statistics import median


def spread(values, form=",.0f"):
    """The median, then the least and the greatest."""
    values = list(values)
    if len(values) == 1:
        return f"{values[0]:{form}}"
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
