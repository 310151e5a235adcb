"""Parsing YAML into plain data, with the line number of each key.

Scalars stay strings for the schema to convert, because YAML's own rules read 1e-3 as a string, 050
as 40 and `no` as false.
"""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from censorsim import limits
from censorsim.components.field_types import Quoted
from censorsim.errors import InputError

KeyPath = tuple[str | int, ...]  # The keys and list indices from the root to a value.
ValidationIssue = tuple[KeyPath, str]  # The path of an invalid value, and a message.
MAX_REPORTED_ISSUES = 20
TYPOGRAPHY_TO_ASCII = str.maketrans(
    {"\u00a0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None, "−": "-"}
)


@dataclass(frozen=True)
class Document:
    """The unvalidated data of a study. `lines` is empty unless it was parsed from a file."""

    path: Path
    data: Any
    lines: dict[KeyPath, int]

    def get_line(self, key_path: KeyPath) -> int:
        """Return the line number of `key_path`, or of its closest ancestor in the file."""
        while key_path and key_path not in self.lines:
            key_path = key_path[:-1]
        return self.lines.get(key_path, 1)

    def build_input_error(self, issues: Iterable[ValidationIssue]) -> InputError:
        """Return one error that lists `issues` in file order, each with its file, line and key."""
        messages = []
        for key_path, message in sorted(issues, key=lambda issue: self.get_line(issue[0])):
            key = ".".join(part[:60] for part in key_path if isinstance(part, str))
            location = f"{self.path}, line {self.get_line(key_path)}" if self.lines else self.path
            messages.append(f"{location}: {key}: {message}" if key else f"{location}: {message}")
        messages = list(dict.fromkeys(messages))
        if (omitted_count := len(messages) - MAX_REPORTED_ISSUES) > 0:
            messages[MAX_REPORTED_ISSUES:] = [f"... and {omitted_count:,} more."]
        return InputError("\n".join(messages))


class LimitedLoader(yaml.BaseLoader):
    """Enforces the depth and size limits during parsing, so oversized input fails early."""

    depth = value_count = 0

    def fetch_more_tokens(self) -> None:
        self.check_limits(self.flow_level)
        super().fetch_more_tokens()

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self.value_count += 1
        self.check_limits(self.depth)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def check_limits(self, depth: int) -> None:
        if message := describe_exceeded_limit(depth, self.value_count):
            raise yaml.MarkedYAMLError(problem=message, problem_mark=self.get_mark())


def describe_exceeded_limit(depth: int, value_count: int) -> str:
    """Return a message if `depth` or `value_count` exceeds its limit, or else an empty string."""
    if depth > limits.MAX_CONFIG_DEPTH:
        return f"nested deeper than the limit of {limits.MAX_CONFIG_DEPTH} levels"
    if value_count > limits.MAX_CONFIG_VALUES:
        return f"more than the limit of {limits.MAX_CONFIG_VALUES:,} values, with aliases expanded"
    return ""


def parse_document(text: str, path: Path) -> tuple[Document, list[ValidationIssue]]:
    """Parse the YAML `text` that was read from `path`.

    Returns:
        The document, and the issues that do not stop parsing: duplicate keys.

    Raises:
        InputError: If `text` is empty, is not valid YAML or exceeds a limit.
    """
    text = text.translate(TYPOGRAPHY_TO_ASCII)
    # YAML allows a tab as a separator, though not as indentation; PyYAML allows neither.
    lines = [line.rstrip() for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n")]
    for line_number, line in enumerate(lines, 1):
        content = line.lstrip()
        if "\t" in line[: len(line) - len(content)] and not content.startswith("#"):
            raise InputError(f"{path}, line {line_number}: a tab in the indentation. Use spaces.")
    try:
        root = yaml.compose("\n".join(lines).replace("\t", " "), LimitedLoader)
    except yaml.MarkedYAMLError as error:
        raise InputError(format_syntax_error(path, lines, error)) from None
    except yaml.reader.ReaderError as error:
        line_number = "\n".join(lines).count("\n", 0, error.position) + 1
        raise InputError(f"{path}, line {line_number}: a control character. Delete it.") from None
    except (ValueError, OverflowError):
        raise InputError(f"{path}: a \\U escape or a directive has an invalid number.") from None
    if root is None:
        raise InputError(f"{path}, line 1: the file is empty. `censorsim init` lists examples.")
    converter = NodeConverter(path)
    return Document(path, converter.convert(root, ()), converter.lines), converter.issues


def format_syntax_error(path: Path, lines: list[str], error: yaml.MarkedYAMLError) -> str:
    """Return a message with the location and cause of `error`, followed by the source line."""
    position = error.problem_mark or error.context_mark
    line_index = min(position.line if position else 0, len(lines) - 1)
    cause = str(error.problem)
    if error.context and error.context_mark and error.context_mark.line != line_index:
        cause += f", {error.context} that starts on line {error.context_mark.line + 1}"
    if "limit of" not in cause:
        cause = f"not valid YAML: {cause}. Check the indentation, colons, brackets and quotes"
    return f"{path}, line {line_index + 1}: {cause}.\n    {lines[line_index].strip()[:80]}".rstrip()


class NodeConverter:
    """Converts YAML nodes to dicts, lists, strings and None, recording line numbers and issues."""

    def __init__(self, path: Path) -> None:
        self.path, self.value_count = path, 0
        self.lines: dict[KeyPath, int] = {}
        self.issues: list[ValidationIssue] = []

    def convert(self, node: yaml.Node, key_path: KeyPath, merge_depth: int = 0) -> Any:
        """Convert `node` recursively. Merges count as depth, so a cycle of `<<` terminates."""
        self.value_count += 1
        line = self.lines.setdefault(key_path, node.start_mark.line + 1)
        if message := describe_exceeded_limit(len(key_path) + merge_depth, self.value_count):
            raise InputError(f"{self.path}, line {line}: {message}.")
        if isinstance(node, yaml.ScalarNode):
            if node.style:
                return Quoted(node.value.encode(errors="replace").decode())
            return None if node.value in ("", "~", "null", "NULL", "Null") else node.value
        self.check_commas(node, key_path)
        if isinstance(node, yaml.SequenceNode):
            return [
                self.convert(item, (*key_path, index), merge_depth)
                for index, item in enumerate(node.value)
            ]
        return self.convert_mapping(node, key_path, merge_depth)

    def check_commas(self, node: Any, key_path: KeyPath) -> None:
        """Raise if a flow collection has split an unquoted call such as f(a, b) at its comma."""
        is_mapping = isinstance(node, yaml.MappingNode)
        items = [value for _, value in node.value] if is_mapping else node.value
        for item in items if node.flow_style else ():
            is_unquoted = isinstance(item, yaml.ScalarNode) and not item.style
            if is_unquoted and item.value.count("(") > item.value.count(")"):
                cause = f"inside {{ }} or [ ], YAML splits '{item.value[:60]}, ...' at the comma."
                issue = key_path, f"{cause} Quote the expression, or use one line per key."
                raise Document(self.path, None, self.lines).build_input_error([issue])

    def convert_mapping(self, node: Any, key_path: KeyPath, merge_depth: int) -> dict[str, Any]:
        """Convert a mapping node. Its explicit keys override those merged in with `<<`."""
        explicit: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        line_by_name: dict[str, int] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{self.path}, line {line}: a key must be a plain name.")
            name = unicodedata.normalize("NFC", key.value.encode(errors="replace").decode().strip())
            if name == "<<":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    mapping = self.convert(source, key_path, merge_depth + 1)
                    if not isinstance(mapping, dict):
                        raise InputError(f"{self.path}, line {line}: << needs a mapping.")
                    merged = mapping | merged
                continue
            if name in line_by_name:
                message = f"given twice, on lines {line_by_name[name]} and {line}. Keep one."
                self.issues.append(((*key_path, name), message))
            line_by_name[name] = self.lines[(*key_path, name)] = line
            explicit[name] = self.convert(value, (*key_path, name), merge_depth)
        return merged | explicit
