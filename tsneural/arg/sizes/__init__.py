"""Stage 4: from the summary of a genealogy to the population size through time."""
