"""Importing the rules with each guard observed, so that it can be counted or disabled.

A guard is one term of the condition of `if a or b: return None`, or of `x if a and b else None`.
"""

import ast
import importlib.machinery

_ROOMS = ("onnxlathe.passes.rules.", "onnxlathe.passes.convert.decompose.")


class Guards:
    """Each instrumented term calls this with its value, and with the value at which it stops the rule."""

    def __init__(self):
        self.disabled, self.all, self.passed, self.objected = None, set(), set(), set()

    def __call__(self, guard, value, stops):
        if bool(value) != stops:
            self.passed.add(guard)
            return value
        self.objected.add(guard)
        return not stops if guard == self.disabled else value


GUARDS = Guards()


class Instrument(ast.NodeTransformer):
    def __init__(self, module):
        self._module = module.removeprefix("onnxlathe.passes.")

    def visit_If(self, node):
        self.generic_visit(node)
        if isinstance(node.body[-1], ast.Return) and _is_refusal(node.body[-1].value):
            node.test = self._terms(node.test, stops=True)
        return node

    def visit_Return(self, node):
        if isinstance(choice := node.value, ast.IfExp) and _is_refusal(choice.orelse):
            choice.test = self._terms(choice.test, stops=False)
        return node

    def _terms(self, test, stops):
        if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or if stops else ast.And):
            return ast.BoolOp(test.op, [self._terms(term, stops) for term in test.values])
        name = f"{self._module}:{test.lineno} {ast.unparse(test)}"
        GUARDS.all.add(name)
        return ast.Call(ast.Name("_guard", ast.Load()), [ast.Constant(name), test, ast.Constant(stops)], [])


def _is_refusal(node):
    return isinstance(node, ast.Constant) and (node.value is None or node.value is False)


def instrument_rules():
    """This must come before onnxlathe is imported."""
    loader = importlib.machinery.SourceFileLoader
    plain = loader.exec_module

    def exec_module(self, module):
        if not self.name.startswith(_ROOMS):
            return plain(self, module)
        tree = Instrument(self.name).visit(ast.parse(self.get_source(self.name)))
        module._guard = GUARDS
        return exec(compile(ast.fix_missing_locations(tree), self.path, "exec"), vars(module))

    loader.exec_module = exec_module
