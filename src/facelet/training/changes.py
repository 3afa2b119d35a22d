"""What fine-tuning did: the starting model and the result, on the same held-out people."""

from dataclasses import dataclass

from facelet.evaluation.formats import Table
from facelet.evaluation.held_out import Verified
from facelet.evaluation.metrics import interval

_FEW_PEOPLE_FAR = 0.1  # for a set that is too small for any usual rate


@dataclass(frozen=True)
class Change:
    """Of the TAR on one set, in percent."""

    set: str
    people: int
    far: float
    before: float
    after: float
    low: float
    high: float
    """The 95% interval of `after - before`, from a paired bootstrap over people."""

    @property
    def verdict(self) -> str:
        return "better" if self.low > 0 else "WORSE" if self.high < 0 else "no sure change"


def changes(before: dict[str, Verified], after: dict[str, Verified]) -> list[Change]:
    found = []
    for name, start in before.items():
        far = start.rates[-1].far if start.rates else _FEW_PEOPLE_FAR
        old = start.scores
        new = after[name].scores
        if (old_point := old.threshold(far)) and (new_point := new.threshold(far)):
            low, high = interval(100 * (new.resampled(far)[1] - old.resampled(far)[1]))
            found.append(Change(name, old.people, far, 100 * old_point.tar, 100 * new_point.tar, low, high))
    return found


def changes_table(found: list[Change]) -> Table:
    rows = [
        {
            "Held-out set": each.set,
            "People": f"{each.people:,}",
            "FAR": f"{each.far:.0e}",
            "TAR before": f"{each.before:.1f}",
            "TAR after": f"{each.after:.1f}",
            "Change (95%)": f"{each.after - each.before:+.1f} ({each.low:+.1f} to {each.high:+.1f})",
            "Verdict": each.verdict,
        }
        for each in found
    ]
    if not found:
        note = "Too few people were held out to tell whether fine-tuning helped: give data.dev=PEOPLE."
    elif any(each.high < 0 for each in found):
        note = (
            "Fine-tuning did harm. Keep the starting model, or try more people, a teacher or a lower optim.fine_tune."
        )
    elif not any(each.low > 0 for each in found):
        note = "Nothing shows that this model is better than the one that it started from."
    else:
        note = ""
    return Table.of("Fine-tuning", rows, note)
