"""Reads many copies of one form, by a template of its fields. See docs/forms.md."""

import ivnet.pages  # noqa: F401  # It names the extra to install, if that is missing.
from ivnet.forms._editor import write_template_editor
from ivnet.forms._labels import FormLabels
from ivnet.forms._reading import FieldValue, FormResult, FormResults, iter_forms, read_forms
from ivnet.forms._samples import write_sample_forms
from ivnet.forms._template import FormField, FormTemplate, resolve_template as resolve_template

__all__ = [
    "FieldValue",
    "FormField",
    "FormLabels",
    "FormResult",
    "FormResults",
    "FormTemplate",
    "iter_forms",
    "read_forms",
    "write_sample_forms",
    "write_template_editor",
]
