"""Generate `docs/reference/` from the docstrings of the public names. Run: python docs/generate_reference.py"""

import ast
import functools
import textwrap
from collections.abc import Iterator
from pathlib import Path

import griffe

from cytojax.assays import ASSAY_NAMES

SOURCE_DIRECTORY = Path(__file__).parents[1] / "src"
REFERENCE_DIRECTORY = Path(__file__).with_name("reference")
PUBLIC_MODULES = (
    "ops",
    "models",
    *(f"assays.{name}" for name in ASSAY_NAMES),
    "assays.common",
    "workflows",
    "train",
    "runtime",
    "io.options",
    "errors",
)


def find_source_file(module_name: str) -> Path:
    """Return the `.py` file of `module_name`, which is its `__init__.py` if it is a package."""
    path = SOURCE_DIRECTORY.joinpath(*module_name.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@functools.cache
def parse_module(module_name: str) -> griffe.Module:
    """Parse `module_name` without importing it."""
    path = find_source_file(module_name)
    return griffe.visit(module_name, path, path.read_text(encoding="utf-8"), docstring_parser="google")


def resolve_definition(module_name: str, name: str) -> griffe.Object:
    """Return the definition of `name` in `module_name`, following imports."""
    member = parse_module(module_name).members[name]
    return resolve_definition(*member.target_path.rsplit(".", 1)) if member.is_alias else member


def iter_public_objects(module_name: str) -> Iterator[griffe.Object]:
    """Yield what the package `module_name` re-exports, or the classes that the module `module_name` defines."""
    path = find_source_file(module_name)
    if path.name != "__init__.py":
        yield from (member for member in parse_module(module_name).members.values() if type(member) is griffe.Class)
        return
    stub_path = path.with_suffix(".pyi")
    for node in ast.parse((stub_path if stub_path.exists() else path).read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ImportFrom):
            source_name = f"{module_name}.{node.module}" if node.level else node.module
            yield from (resolve_definition(source_name, alias.name) for alias in node.names)


def format_signature(function: griffe.Function) -> str:
    """Return the parameters of `function` with their defaults, but without `self` or annotations."""
    parts = []
    for parameter in function.parameters:
        if parameter.kind is griffe.ParameterKind.keyword_only and not any(part[0] == "*" for part in parts):
            parts.append("*")
        if parameter.kind is griffe.ParameterKind.var_positional:
            parts.append(f"*{parameter.name}")
        elif parameter.kind is griffe.ParameterKind.var_keyword:
            parts.append(f"**{parameter.name}")
        elif parameter.name not in ("self", "cls"):
            parts.append(parameter.name if parameter.default is None else f"{parameter.name}={parameter.default}")
    return f"({', '.join(parts)})"


def format_item(name: str, description: str) -> str:
    """Return a list item for `description`, led by `name` unless that is empty."""
    return f"- {f'`{name}`: ' if name else ''}{' '.join(description.split())}"


def render_docstring(definition: griffe.Object) -> Iterator[str]:
    """Yield the Markdown paragraphs of the Google-style docstring of `definition`."""
    if definition.docstring is None:
        return
    options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
    for section in definition.docstring.parse("google", **options):
        kind = section.kind.value
        if kind == "text":
            for paragraph in section.value.split("\n\n"):
                is_doctest = paragraph.lstrip().startswith(">>>")
                yield f"```pycon\n{textwrap.dedent(paragraph)}\n```" if is_doctest else paragraph
        elif kind == "examples":
            yield from (f"```pycon\n{text}\n```" if text.startswith(">>>") else text for _, text in section.value)
        elif kind in ("returns", "yields"):
            yield f"**{kind.title()}:** {section.value[0].description}"
        elif kind == "raises":
            yield from (f"**Raises** `{item.annotation}`: {item.description}" for item in section.value)
        elif kind == "admonition":
            yield f"**{section.title}:** {section.value.description}"
        else:
            yield "\n".join(format_item(item.name, item.description) for item in section.value)


def render_object(definition: griffe.Object, owner: str = "") -> Iterator[str]:
    """Yield the Markdown paragraphs for `definition`, which is a method of the class `owner` if that is given."""
    heading = f"### `{owner}.{definition.name}" if owner else f"## `{definition.name}"
    yield f"{heading}{format_signature(definition) if definition.is_function else ''}`"
    yield from render_docstring(definition)
    if not definition.is_class:
        return
    if bases := [f"`{base}`" for base in definition.bases]:
        yield f"Bases: {', '.join(bases)}."
    members = [
        member
        for name, member in definition.members.items()
        if not member.is_alias and member.docstring and (name == "__call__" or not name.startswith("_"))
    ]
    if attributes := [member for member in members if member.is_attribute]:
        yield "\n".join(
            format_item(field.name + (f" = {field.value}" if field.value else ""), field.docstring.value)
            for field in attributes
        )
    for method in members:
        if method.is_function:
            yield from render_object(method, definition.name)


def render_reference() -> dict[str, str]:
    """Return the text of each page of the reference, by file name."""
    pages = {}
    for name in PUBLIC_MODULES:
        module_name = f"cytojax.{name}"
        paragraphs = [
            f"<!-- Generated from the docstrings by docs/{Path(__file__).name}. -->",
            f"# `{module_name}`",
            *render_docstring(parse_module(module_name)),
        ]
        for definition in iter_public_objects(module_name):
            paragraphs += render_object(definition)
        pages[f"{name}.md"] = "\n\n".join(paragraphs) + "\n"
    return pages


if __name__ == "__main__":
    REFERENCE_DIRECTORY.mkdir(exist_ok=True)
    for file_name, text in render_reference().items():
        (REFERENCE_DIRECTORY / file_name).write_text(text, encoding="utf-8")
