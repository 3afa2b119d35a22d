from facelet.evaluation.models import Model
from facelet.evaluation.records import ModelFacts
from facelet.evaluation.results import stored_suite
from facelet.evaluation.scoring import protocol_for, score


def stand_in(raw):
    """A model to score, from a function of crops."""
    facts = ModelFacts(name="a", precision="b", format="c", sha256="", size=112, embedding=0)
    return Model(facts, "", raw, None)


def scored(trial, split=""):
    """The figures as a result file has them."""
    protocol = protocol_for(trial.suite, split) if isinstance(split, str) else split
    return stored_suite(score(trial, protocol))
