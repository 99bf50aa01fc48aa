"""Matrix exponentials and linear solves of Markov generators, with their gradients.

Gradients run in reverse mode: the adjoint of a quantity is the derivative of the final result by it.
"""
