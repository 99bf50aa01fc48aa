"""The hosts' own model functions."""

import ast
import inspect
import re

import dadi
import moments
import numpy as np
from dadi import Integration, Numerics, PhiManip

from tsneural.sfs.swap.teachers import FunctionTeacher


def traced(function, params, ns):
    return FunctionTeacher(function, (), {}, None, is_solver=True).traced(np.array(params, dtype=float), ns)


def neutral_models(host, num_demes):
    """Yield each neutral function of a host's ``Demographics`` module, with the names of its parameters."""
    functions = vars(getattr(host, f"Demographics{num_demes}D")).values()
    for function in dict.fromkeys(filter(inspect.isfunction, functions)):
        if not re.search("mscore|inbreeding", function.__name__):
            source = ast.unparse(ast.parse(inspect.getsource(function)))
            unpacking = re.search(r"\n {4}([\w, ]+) = params\n", source)
            yield function, re.findall(r"\w+", unpacking[1]) if unpacking else []


def chain_in_moments(params, ns):
    """Demes that split off one after another, and all exchange migrants."""
    size, time, rate = params
    spectrum = moments.Spectrum(moments.LinearSystem_1D.steady_state_1D(sum(ns)))
    for i in range(1, len(ns)):
        spectrum = spectrum.split(i - 1, ns[i - 1], sum(ns[i:]))
        spectrum.integrate([size] * i + [1], time / 4, m=rate * (1 - np.eye(i + 1)))
    return spectrum


def chain_in_dadi(params, ns, pts):
    """Four or five demes that split off one after another, with some migration."""
    size, time, rate = params
    xx = Numerics.default_grid(pts)
    phi = Integration.two_pops(PhiManip.phi_1D_to_2D(xx, PhiManip.phi_1D(xx)), xx, time / 4, size, m12=rate)
    phi = Integration.three_pops(PhiManip.phi_2D_to_3D_split_2(xx, phi), xx, time / 4, size, m13=rate)
    phi = Integration.four_pops(PhiManip.phi_3D_to_4D(phi, 0, 0, *[xx] * 4), xx, time / 4, size, m24=rate)
    if len(ns) == 5:
        phi = PhiManip.phi_4D_to_5D(phi, 1, 0, 0, *[xx] * 5)
        phi = Integration.five_pops(phi, xx, time / 4, size, m15=rate, m42=rate)
    return dadi.Spectrum.from_phi(phi, ns, [xx] * len(ns))
