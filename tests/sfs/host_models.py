"""The hosts' own model functions."""

import ast
import inspect
import re


def neutral_models(host, num_demes):
    """Yield each neutral function of a host's ``Demographics`` module, with the names of its parameters."""
    functions = vars(getattr(host, f"Demographics{num_demes}D")).values()
    for function in dict.fromkeys(filter(inspect.isfunction, functions)):
        if not re.search("mscore|inbreeding", function.__name__):
            source = ast.unparse(ast.parse(inspect.getsource(function)))
            unpacking = re.search(r"\n {4}([\w, ]+) = params\n", source)
            yield function, re.findall(r"\w+", unpacking[1]) if unpacking else []
