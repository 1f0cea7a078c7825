"""Models in ONNX's text syntax that share their declarations and differ in their nodes."""

import re
from string import Template


def template(takes, gives, constants, prelude="", /, **defaults):
    """A function from nodes to the text of a model with these inputs, outputs and named constants.

    The nodes of `prelude` come first. The function's other parameters are the `defaults`, in their
    order. Each fills its `$name` in the declarations, and `dtype` also fills the type `T`.
    """
    header = re.sub(r"\bT\b", "$dtype", f"g ({takes}) => ({gives}) <{constants}>")

    def model(body, *given, **named):
        fields = defaults | dict(zip(defaults, given, strict=False)) | named
        assert len(given) <= len(defaults) and fields.keys() == defaults.keys()
        # Twice, since a default may name another field.
        filled = Template(Template(header).substitute(fields)).substitute(fields)
        return f"{filled} {{ {prelude} {body} }}"

    return model
