"""Finding what was done to the calls before they came here, for spectra and genealogies alike."""
