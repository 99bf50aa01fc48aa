from tsneural.optional import import_moments


def new_spectrum(v, names):
    return import_moments().Spectrum(v, pop_ids=names)
