"""The example scenarios that come with the package, which `example:NAME` names in place of a file."""

from pathlib import Path

from drainlog.errors import BadInput

_PREFIX = "example:"


def resolve_example(file: Path) -> Path:
    if not str(file).startswith(_PREFIX) or file.exists():
        return file
    package = Path(__file__).parents[1]
    # The wheel holds a copy of the checkout's folder.
    folder = package / "examples" if (package / "examples").is_dir() else package.parents[1] / "examples"
    examples = {path.relative_to(folder).with_suffix("").as_posix(): path for path in folder.rglob("*.yaml")}
    name = str(file).removeprefix(_PREFIX).removesuffix(".yaml")
    if name not in examples:
        raise BadInput(f"there is no example {name!r}. Choose from {', '.join(sorted(examples))}.")
    return examples[name]
