"""The files of `ganprior restore`. Nothing here imports Lightning."""
