"""Matrix exponentials and linear solves of Markov generators, with their gradients."""
