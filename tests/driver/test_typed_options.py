"""The options that a type checker sees are those that `optimize` takes."""

from typing import get_args, get_type_hints

import attrs

from onnxlathe.api import OptimizeOptions
from onnxlathe.ir.graph.module import VALUE_INFO_MODES
from onnxlathe.passes.options import Options


def test_every_option_is_typed():
    typed = get_type_hints(OptimizeOptions)
    assert set(typed) == set(attrs.fields_dict(Options)), "update OptimizeOptions in driver/api.py"
    assert get_args(typed["value_info"]) == VALUE_INFO_MODES
