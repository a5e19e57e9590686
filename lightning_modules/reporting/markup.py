"""A table as LaTeX with booktabs, and as Markdown."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "±": r"$\pm$",
    "−": "$-$",
    "×": r"$\times$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "ℓ": r"$\ell$",
    "–": r"\textendash{}",
    "\n": " ",
}
# pdfLaTeX reads no Greek text. These are the letters that have a command in formulas.
for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ":
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    LATEX[letter] = f"$\\{name.lower() if letter.islower() else name.title()}$"
for digit, (low, high) in enumerate(zip("₀₁₂₃₄₅₆₇₈₉", "⁰¹²³⁴⁵⁶⁷⁸⁹", strict=True)):
    LATEX |= {low: f"$_{digit}$", high: f"$^{digit}$"}


class Cell(NamedTuple):
    """`interval` is half the width of that around the number in `text`."""

    text: str
    interval: str = ""
    bold: bool = False


class Table(NamedTuple):
    """`blocks` holds rows under headings. The heading of an only block is empty."""

    caption: str
    header: Sequence[str]
    blocks: dict[str, list[list[Cell]]]
    notes: Sequence[str] = ()


def escape_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(str.maketrans(LATEX)))


def latex(table: Table, label: str) -> str:
    def cell(each: Cell) -> str:
        text = escape_latex(each.text)
        # Bare, a [ or a * at the start of a row would be an option of the \\ before it.
        text = rf"\textbf{{{text}}}" if each.bold else re.sub(r"^[\[*]", r"{\g<0>}", text)
        return text + (rf" {{\scriptsize $\pm$\,{each.interval}}}" if each.interval else "")

    def row(cells: Sequence[Cell]) -> str:
        return " & ".join(map(cell, cells)) + r" \\"

    width, body = len(table.header), []
    for heading, rows in table.blocks.items():
        body.append(r"\midrule")
        if heading:
            body.append(rf"\multicolumn{{{width}}}{{l}}{{\emph{{{escape_latex(heading)}}}}} \\")
        body += map(row, rows)
    lines = [
        r"% It needs \usepackage{booktabs,graphicx}.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape_latex(' '.join([table.caption, *table.notes]))}}}",
        rf"\label{{tab:{label}}}",
        r"\vspace{4pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}",
        r"\toprule",
        row([Cell(text) for text in table.header]),
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", text.replace("\n", " "))

    def cell(each: Cell) -> str:
        text = f"**{escape(each.text)}**" if each.bold else escape(each.text)
        return f"{text} ± {each.interval}" if each.interval else text

    rest = len(table.header) - 1
    rows = [list(map(escape, table.header)), ["---"] + ["---:"] * rest]
    for heading, block in table.blocks.items():
        rows += [[f"*{escape(heading)}*"] + [""] * rest] * bool(heading)
        rows += [list(map(cell, cells)) for cells in block]
    grid = "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
    return "\n\n".join([escape(table.caption), grid, *map(escape, table.notes)]) + "\n"
