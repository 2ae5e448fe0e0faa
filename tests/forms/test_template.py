"""The validation of templates."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given, strategies as st
from PIL import Image

from ivnet.forms import FormTemplate, read_forms

BOX = [10, 10, 50, 30]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    Image.new("L", (100, 60), "white").save(directory / "blank.png")
    return directory


def load_template(directory, field=(), page=(), **root):
    fields = [{"name": name, "type": "integer", "box": BOX} for name in "ab"]
    fields[1] = {
        key: value for key, value in (fields[1] | dict(field)).items() if value is not None
    }
    content = {"pages": [{"image": "blank.png", "fields": fields} | dict(page)]} | root
    (directory / "template.json").write_text(json.dumps(content), encoding="utf-8-sig")
    return FormTemplate.from_file(directory / "template.json")


def test_template_lists_its_columns(directory):
    template = load_template(directory, sums=[{"total": "a", "terms": ["b"]}])
    assert template.columns == ["input", "page", "a", "b", "needs_review"]
    assert template.sums == (("a", ("b",)),)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"field": {"type": "number"}}, "pages[0].fields[1].type must be one of"),
        ({"field": {"lenght": 3}}, "fields[1] has the unknown key 'lenght'"),
        ({"field": {"box": None}}, "fields[1] lacks the key 'box'"),
        ({"field": {"box": [10, 10, 101, 30]}}, "fields[1].box[2] must be a number from 0 to 100"),
        ({"field": {"box": [50, 10, 10, 30]}}, "fields[1].box must be [left, top, right, bottom]"),
        ({"field": {"name": "a"}}, "fields[1].name: 'a' is used twice"),
        ({"field": {"name": "page"}}, "fields[1].name must not be"),
        ({"field": {"length": 0}}, "fields[1].length must be an integer from 1"),
        ({"field": {"model": "absent"}}, "fields[1].model: absent is no model file"),
        ({"field": {"type": "text", "pattern": "("}}, "fields[1].pattern: "),
        ({"field": {"type": "text", "pattern": r"(.)\1"}}, "fields[1].pattern: "),
        ({"field": {"type": "text", "choices": ["A", 1]}}, "choices[1] must be a string, not 1"),
        ({"field": {"type": "date", "format": "DMY"}}, "fields[1].format must hold"),
        ({"field": {"type": "choice", "box": None, "options": {"A;": BOX}}}, "fields[1].options"),
        ({"page": {"image": "absent.png"}}, "pages[0].image cannot be read"),
        ({"page": {"page": 2}}, "pages[0].page is 2"),
        ({"page": {"fields": []}}, "fields must have 1 to"),
        ({"sums": [{"total": "a", "terms": ["c"]}]}, "sums[0].terms: 'c' is no integer"),
        ({"sums": [{"total": "a", "terms": ["a"]}]}, "sums[0] names a field twice"),
    ],
)
def test_error_names_the_file_and_the_key(directory, changes, message):
    with pytest.raises(ValueError, match=rf"template\.json: .*{re.escape(message)}"):
        load_template(directory, **changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "not valid JSON"), ("[" * 10**5, "not valid JSON"), ('{"a": 1, "a": 2}', "twice")],
    ids=["truncated", "nested", "repeated key"],
)
def test_invalid_json_is_rejected(tmp_path, text, message):
    Path(tmp_path, "template.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        FormTemplate.from_file(tmp_path / "template.json")


@given(
    st.sampled_from(["name", "type", "box", "length", "model"]),
    st.recursive(
        st.booleans() | st.floats() | st.integers(-(10**400), 10**400) | st.text(max_size=3),
        lambda values: st.lists(values, max_size=4) | st.dictionaries(st.text(max_size=1), values),
        max_leaves=5,
    ),
)
def test_any_value_loads_or_names_its_key(directory, key, value):
    try:
        result = load_template(directory, {key: value}).fields[1].name
    except ValueError as error:
        result = str(error)
    assert "fields[1]" in result or result in ("b", str(value).strip())


def test_reference_without_print_is_rejected(directory):
    with pytest.raises(ValueError, match=r"pages\[0\].image has too little print"):
        read_forms(directory / "blank.png", load_template(directory))
