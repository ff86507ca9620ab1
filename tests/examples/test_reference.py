"""The API reference is complete and matches the docstrings."""

import pytest

from generate_reference import PUBLIC_MODULES, REFERENCE_DIRECTORY, iter_public_objects, render_reference


def test_reference_is_up_to_date():
    pages = {path.name: path.read_text(encoding="utf-8") for path in REFERENCE_DIRECTORY.iterdir()}
    assert pages == render_reference(), "run: python docs/generate_reference.py"


@pytest.mark.parametrize("module_name", PUBLIC_MODULES)
def test_public_functions_document_every_parameter_and_their_result(module_name):
    omissions = []
    for definition in iter_public_objects(f"cytojax.{module_name}"):
        text = definition.docstring.value if definition.docstring else ""
        if not text:
            omissions.append(f"{definition.name} has no docstring")
        if not definition.is_function:
            continue
        for parameter in definition.parameters:
            if f"{parameter.name}:" not in text:
                omissions.append(f"{definition.name} does not document {parameter.name}")
        if str(definition.returns) != "None" and "Returns:" not in text and "Yields:" not in text:
            omissions.append(f"{definition.name} does not document its result")
    assert omissions == []
