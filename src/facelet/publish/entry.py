"""The test that new weights must pass to replace others."""

from facelet.evaluation.held_out import Verified, mean_tar

MAX_LOSS = 0.02
"""The most TAR that shipped weights may give up on any one set."""
MAX_INT8_LOSS = 0.5
"""The most points of held-out TAR that a shipped file may lose to int8."""

Figures = dict[str, Verified]


def described(figures: Figures) -> str:
    each = ", ".join(f"{name} {found.tar:.1%}" for name, found in figures.items())
    return f"mean TAR {mean_tar(figures):.1%} ({each})"


def entry_fault(new: Figures, old: Figures, max_loss: float = MAX_LOSS) -> str | None:
    """The mean TAR over the held-out sets must rise, and no set may pay for it with more than `max_loss`."""
    if mean_tar(new) <= mean_tar(old):
        return f"{described(new)} is no better than {described(old)}"
    for name in old:
        if old[name].tar - new[name].tar > max_loss:
            return f"TAR on {name} falls from {old[name].tar:.1%} to {new[name].tar:.1%}, by over {max_loss:.0%}"
    return None
