import json

import pytest

import simcore
from simcore.config import load_deployment

COUNTS = ("num_requests", "completed_requests", "total_output_tokens")


@pytest.mark.parametrize("number", range(1, 29))
def test_a_reference_case_gives_aisimulates_figures(shared, number):
    cases = shared / "reference/cases"
    (path,) = cases.glob(f"{number:02}_*.yaml")
    expected = json.loads((cases / "expected.json").read_text())[path.name]
    report = simcore.predict(load_deployment(path)).to_dict()
    for name, value in expected["metrics"].items():
        assert report[name] == pytest.approx(value, rel=0 if name in COUNTS else expected["tolerance"]), name
