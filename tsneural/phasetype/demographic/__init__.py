"""The structured coalescent of a demography."""
