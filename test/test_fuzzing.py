import pytest

from conformance.verdicts import CRASH, PASS, REFUSED
from fuzzing.trials import KINDS, Trial, run_trials


def check(trials):
    verdicts = dict(run_trials(trials))
    assert {trial: verdict.detail for trial, verdict in verdicts.items() if verdict.kind == CRASH} == {}
    assert {verdict.kind for verdict in verdicts.values()} == {PASS, REFUSED}


def test_a_sample_of_mutants():
    kinds = [kind for kind in KINDS if not kind.startswith("operator")]  # ONNX's node tests are slow to generate.
    check([Trial(kind, seed, compiles=seed < 4) for kind in kinds for seed in range(25)])


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_many_mutants(kind):
    check([Trial(kind, seed, compiles=seed < 500) for seed in range(3000)])
