"""The example studies and data sets that `censorsim init` copies."""

import json
import re
from pathlib import Path

from censorsim._utils.console import print_notice
from censorsim._utils.files import write_text
from censorsim.config.schema import Config
from censorsim.errors import InputError, format_suggestion
from censorsim.storage.outputs import ForeignFileError, open_output_file

SCHEMA_FILE_NAME = "censorsim.schema.json"
DATA_SETS = {
    "colon": "Data for `censorsim fit`: Moertel and others (1990)",
    "kidney": "Data for `censorsim fit`: McGilchrist and Aisbett (1991)",
    "stanford2": "Data for `censorsim fit`: Miller and Halpern (1982)",
}
TITLE_PATTERN = re.compile(r'^title: "(.*)"', re.MULTILINE)
REFERENCED_FILE_PATTERN = re.compile(r"^[^#\n]*?\b(\w+\.(?:csv|py|R))\b", re.MULTILINE)


def find_examples_directory() -> Path:
    """Return configs/, which is inside the package in a wheel and beside it in a checkout."""
    package_directory = Path(__file__).parent
    candidates = (package_directory / "configs", package_directory.parent / "configs")
    return next(path for path in candidates if path.is_dir())


def read_example_file(name: str) -> str:
    """Return the text of a shipped file. The JSON Schema is generated from `Config`."""
    if name == SCHEMA_FILE_NAME:
        return json.dumps(Config.model_json_schema(), indent=1, ensure_ascii=False) + "\n"
    return (find_examples_directory() / name).read_text("utf-8")


def list_examples() -> dict[str, str]:
    """Return the title of each example study and data set, by name."""
    paths = sorted(find_examples_directory().glob("*.yaml"))
    titles = {path.stem: TITLE_PATTERN.findall(read_example_file(path.name))[0] for path in paths}
    return titles | DATA_SETS


def format_example_list() -> str:
    """Return the output of `censorsim init` without an argument."""
    lines = [f"  {name:<17}{title}" for name, title in list_examples().items()]
    return "\n".join(["Copy one of these here with `censorsim init NAME`:", *lines])


def copy_example(requested_name: str, directory: Path) -> str:
    """Copy an example and the files that it references into `directory`.

    Returns:
        A message that lists the files written and the next command to run.

    Raises:
        InputError: If there is no such example, or a file exists with different content.
    """
    name = requested_name.lower().removesuffix(".yaml").removesuffix(".csv")
    if name not in (titles := list_examples()):
        suggestion = format_suggestion(name, titles)
        raise InputError(f"There is no '{requested_name}' to copy. {suggestion}")
    if name in DATA_SETS:
        file_names = [f"{name}.csv"]
        next_command = f"fit {name}.csv --time time --event status --linear age --log"
    else:
        referenced_files = REFERENCED_FILE_PATTERN.findall(read_example_file(f"{name}.yaml"))
        file_names = [f"{name}.yaml", *referenced_files]
        next_command = f"run {name}.yaml"
    contents = {directory / file_name: read_example_file(file_name) for file_name in file_names}
    for path, text in contents.items():
        if path.exists() and (path.is_dir() or path.read_bytes() != text.encode()):
            message = f"{path} exists and differs from the shipped file. Nothing was copied."
            raise InputError(message)
    for path, text in contents.items():
        write_text(path, text)
    if name not in DATA_SETS:
        try:
            with open_output_file(directory / SCHEMA_FILE_NAME) as stream:
                stream.write(read_example_file(SCHEMA_FILE_NAME).encode())
            file_names.append(SCHEMA_FILE_NAME)
        except ForeignFileError as error:  # Only editors read the schema, so the study still runs.
            print_notice(str(error))
    return f"Wrote {', '.join(dict.fromkeys(file_names))}.\nNext: censorsim {next_command}"
