"""Tables as booktabs LaTeX, for `\\input` into a paper."""

import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from censorsim.reporting.tables.grid import DAGGER, Entry, LatexText, Table
from censorsim.reporting.writers.latex_floats import FloatStyle, split_into_floats

SPECIAL_CHARACTERS = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "[": "{[}",
    "*": "{*}",
    "-": "-{}",
    "–": "--",
    "—": "---",
    "−": "$-$",
    "²": r"\textsuperscript{2}",
    "×": r"$\times$",
    "÷": r"$\div$",
    "ı": r"\i{}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "ł": r"\l{}",
    "’": "'",
    "†": r"$^\dagger$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "±": r"$\pm$",
}
GREEK_LETTERS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)
SPECIAL_CHARACTERS |= {
    chr(0x3B1 + index): f"$\\{name}$"
    for index, name in enumerate(GREEK_LETTERS.split())
    if name != "o"
}
COMBINING_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
ACCENTS = dict(zip(COMBINING_ACCENTS, "`'^~=u.\"rHvc", strict=True))
MAX_PENDING_FLOATS = 16  # LaTeX fails if too many floats are waiting to be placed.


def escape_character(char: str) -> str:
    """Return LaTeX that typesets `char`, or its code point if pdfLaTeX has no glyph for it."""
    if char in SPECIAL_CHARACTERS or char.isascii():
        return SPECIAL_CHARACTERS.get(char, char)
    base, *accents = list(unicodedata.normalize("NFKD", char))
    if base.isascii() and len(accents) <= 1 and all(accent in ACCENTS for accent in accents):
        return f"\\{ACCENTS[accents[0]]}{{{base}}}" if accents else escape_character(base)
    return f"{{[}}U+{ord(char):04X}]"


@lru_cache(maxsize=1 << 14)
def escape_plain_text(text: str) -> str:
    """Escape every character of `text`."""
    return "".join(map(escape_character, text))


def escape(text: str) -> str:
    """Escape `text`. Only the `latex` of a study's label is passed through unchanged."""
    if not isinstance(text, LatexText):
        return escape_plain_text(text)
    return "".join(
        f"{{{latex}}}" if latex else escape_plain_text(plain) for plain, latex in text.parts
    )


def format_column(entries: list[Entry]) -> list[str]:
    """Format one column's entries, padded to align their decimal points.

    If any entry has an inline annotation, every entry gets a second LaTeX column for it.
    """
    max_fraction = max((entry.split_at_decimal_point()[1] for entry in entries), key=len)
    has_annotations = any(entry.inline_annotation for entry in entries)

    def format_entry(entry: Entry) -> str:
        text = escape(entry.value.replace("-", "−"))
        text = f"\\textbf{{{text}}}" if entry.bold else text
        if entry.annotation.endswith(DAGGER) and not entry.inline_annotation:
            text += r"\rlap{$^\dagger$}"
        if entry.is_number and (padding := max_fraction[len(entry.split_at_decimal_point()[1]) :]):
            text += f"\\hphantom{{{padding}}}"
        if has_annotations:
            text += f" & ~{escape(entry.annotation)}" if entry.inline_annotation else " &"
        return text

    return list(map(format_entry, entries))


def get_column_types(table: Table) -> list[str]:
    """Return each column's `tabular` specification, which is two columns if it has annotations."""
    columns = zip(*table.body, strict=True)
    return [
        "r@{}l" if any(entry.inline_annotation for entry in column) else "r" for column in columns
    ]


def format_header(table: Table, stub: Sequence[str]) -> Iterator[str]:
    """Yield the lines of the header, with a rule under each heading that spans columns."""
    yield r"\toprule"
    depth = len(table.columns[0])
    for level in range(depth):
        is_last = level == depth - 1
        parts = [escape(name) if is_last else "" for name in stub]
        rules, start = [], len(stub) + 1
        latex_column_counts = (
            1 if column_type == "r" else 2 for column_type in get_column_types(table)
        )
        for label, column_count in table.get_header_spans(level):
            span = sum(itertools.islice(latex_column_counts, column_count))
            if is_last and span == 1:
                parts.append(escape(label))
                continue
            parts.append(f"\\multicolumn{{{span}}}{{c}}{{{escape(label)}}}")
            rules.append(f"\\cmidrule(lr){{{start}-{start + span - 1}}}")
            start += span
        yield " & ".join(parts) + r" \\"
        yield r"\midrule" if is_last else "".join(rules)


def format_body(table: Table, folded: bool) -> Iterator[str]:
    """Yield the lines of the body. If `folded`, the first row label becomes a group heading."""
    columns = [
        format_column([row[index] for row in table.body]) for index in range(len(table.columns))
    ]
    for (labels, starts_group), *row in zip(table.iter_row_labels(), *columns, strict=True):
        line = " & ".join([*map(escape, labels[1:] if folded else labels), *row])
        if folded and labels[0]:
            group = rf"\rlap{{\emph{{{escape(table.stub[0])}:}} {escape(labels[0])}}}"
            line = f"{group} \\\\\n{line}"
        yield (r"\addlinespace " if starts_group else "") + line + r" \\"


def format_float(table: Table, style: FloatStyle, continued: bool) -> Iterator[str]:
    """Yield the lines of one float. A `continued` float repeats the previous table number."""
    caption = escape(table.title) + (" (continued)" if continued else "")
    label = rf"\label{{{table.label}}}" if table.label and not continued else ""
    stub = table.stub[1:] if style.folded else table.stub
    specification = "l" * len(stub) + "".join(get_column_types(table))
    yield r"\begin{table}[!htbp]" + (r"\addtocounter{table}{-1}" if continued else "")
    if style.sideways:
        yield r"\centering\rotatebox{90}{\begin{minipage}{0.98\textheight}"
    yield rf"\centering\caption{{{caption}}}{label}\smallskip"
    yield rf"\{style.font_size}\setlength{{\tabcolsep}}{{{style.column_padding:g}pt}}"
    yield from [
        rf"\begin{{tabular}}{{@{{}}{specification}@{{}}}}",
        *format_header(table, stub),
        *format_body(table, style.folded),
    ]
    yield from [r"\bottomrule", r"\end{tabular}"]
    if notes := " ".join(map(escape, table.notes)):
        yield r"\par\smallskip\parbox{\linewidth}{\scriptsize\raggedright " + notes + "}"
    if style.sideways:
        yield r"\end{minipage}}"
    yield r"\end{table}"


def format_latex(tables: Iterable[Table]) -> str:
    """Return LaTeX for `tables`, whose first line is a comment naming the required packages."""
    lines, float_count, packages = [], 0, "booktabs"
    for table in tables:
        style, parts = split_into_floats(table)
        packages = "booktabs,graphicx" if style.sideways else packages
        for index, part in enumerate(parts):
            lines += ["", *format_float(part, style, continued=index > 0)]
            if (float_count := float_count + 1) % MAX_PENDING_FLOATS == 0:
                lines.append(r"\clearpage")
    return "\n".join([rf"% Needs \usepackage{{{packages}}}", *lines]) + "\n"
