"""The prior file of a run, which never loses a part."""

from pathlib import Path

from ganprior.priors import Prior, load_prior, save_prior


class PriorFiles:
    """`path`, and the `candidate` in which a better generator waits for an encoder of its own."""

    def __init__(self, out: Path) -> None:
        self.path = out / "prior.safetensors"
        self.candidate = out / "candidate.safetensors"

    def exist(self) -> bool:
        return self.path.exists() or self.candidate.exists()

    def load_best(self) -> Prior:
        return load_prior(self.candidate if self.candidate.exists() else self.path)

    def load_published(self) -> Prior:
        """The prior file, or the candidate if that is all there is."""
        return load_prior(self.path if self.path.exists() else self.candidate)

    def save_best(self, prior: Prior) -> None:
        if not prior.encoder and self.path.exists() and load_prior(self.path).encoder:
            save_prior(prior, self.candidate)
        else:
            save_prior(prior, self.path)
            self.candidate.unlink(missing_ok=True)
