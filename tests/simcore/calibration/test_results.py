import json

import pytest

from simcore.calibration import CalibrationError
from simcore.calibration.results import read_results
from simcore.config import Deployment, as_mapping

ENGINE = {"model": "Qwen/Qwen3-32B", "hardware": "h200_sxm", "workers": {"aggregated": {}}}
BASE = Deployment.model_validate({"engine": ENGINE})
TOTALS = {"completed": 80, "total_input_tokens": 80_000, "total_output_tokens": 16_000}
MEANS = {"mean_ttft_ms": 210.5, "mean_tpot_ms": 18.25}
VLLM = {"model_id": "Qwen/Qwen3-32B", "request_rate": "inf", "burstiness": 1.0, "max_concurrency": 8} | TOTALS | MEANS
SGLANG = {
    "dataset_name": "random",
    "request_rate": float("inf"),
    "max_concurrency": 8,
    "random_input_len": 1000,
    "random_output_len": 200,
    "random_range_ratio": 1.0,
    "concurrency": 7.6,
    **TOTALS,
    **MEANS,
}
AIPERF_METRICS = {
    "request_count": {"unit": "requests", "avg": 80.0},
    "time_to_first_token": {"unit": "ms", "avg": 210.5},
    "inter_token_latency": {"unit": "ms", "avg": 18.25},
    "input_sequence_length": {"unit": "tokens", "avg": 1000.0, "std": 0.0},
    "output_sequence_length": {"unit": "tokens", "avg": 200.0, "std": 0.0},
}
CSV = "input_tokens,output_tokens,concurrency,ttft_ms,tpot_ms\n1000,200,8,210.5,18.25\n"


def aiperf(dataset=None, **phase):
    phases = [{"type": "concurrency", "concurrency": 1, "exclude_from_results": True}, phase]
    return {**AIPERF_METRICS, "input_config": {"datasets": [dataset or {"type": "synthetic"}], "phases": phases}}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "result"
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return read_results(path, BASE.engine)

    return read


def traffic(run, base=BASE):
    return as_mapping(run.deployment(base).traffic)


@pytest.mark.parametrize(
    "content",
    [
        VLLM,
        [VLLM],
        json.dumps(VLLM, indent=2),
        SGLANG,
        aiperf(type="concurrency", concurrency=8),
        AIPERF_METRICS | {"input_config": {"loadgen": {"concurrency": 8, "request_rate_mode": "concurrency_burst"}}},
        CSV,
        CSV.replace("1000", '"1,000"'),
        "# Monday\n" + json.dumps(VLLM),
        "Runs of Monday\n\nISL;OSL;Max concurrency;Mean TTFT (ms);Mean TPOT (ms)\r\n1000;200;8;210,5;18,25\r\n;;;;\r\n",
    ],
)
def test_every_client_tells_the_same_run(read, content):
    (run,) = read(content)
    sent = traffic(run)
    assert (run.ttft_ms, run.tpot_ms) == (210.5, 18.25)
    assert (sent["source"]["input_tokens"], sent["source"]["output_tokens"]) == (1000, 200)
    assert (sent["load"], sent["stop"]) == ({"type": "concurrency", "concurrency": 8}, {"requests": 80})


@pytest.mark.parametrize(
    ("content", "load"),
    [
        (VLLM | {"max_concurrency": None}, {"type": "concurrency", "concurrency": 80}),
        (VLLM | {"max_concurrency": None, "request_rate": 2.0}, {"type": "poisson", "requests_per_second": 2.0}),
        (VLLM | {"request_rate": 1.0}, {"type": "poisson"}),  # under four in flight: the cap is idle
        (VLLM | {"request_rate": 50.0}, {"type": "concurrency", "concurrency": 8}),
        (VLLM | {"request_rate": 1.0, "burstiness": float("inf")}, {"type": "constant_rate"}),
        (aiperf(type="gamma", rate=2.0, smoothness=0.5), {"type": "gamma", "burstiness": 0.5}),
        (aiperf(type="constant", rate=2.0), {"type": "constant_rate", "requests_per_second": 2.0}),
        ("isl,osl,request_rate,ttft_ms,tpot_ms\n10,10,2.5,20,5", {"type": "poisson", "requests_per_second": 2.5}),
    ],
)
def test_the_load_is_the_one_that_was_sent(read, content, load):
    assert traffic(*read(content))["load"].items() >= load.items()


def test_the_spread_of_lengths_is_kept(read):
    uniform = {"distribution": "uniform", "min": 800, "max": 1000}
    assert traffic(*read(SGLANG | {"random_range_ratio": 0.8}))["source"]["input_tokens"] == uniform
    detailed = VLLM | {"completed": 2, "input_lens": [5, 6, 7], "output_lens": [3, 0, 4], "failed": 1}
    assert read(detailed)[0].exact_lengths == ([5, 7], [3, 4])


def test_the_yamls_source_stands_for_what_a_result_cannot_tell(read):
    (run,) = read(aiperf({"turns": {"mean": 4.0}}, type="poisson", rate=2.0))
    with pytest.raises(CalibrationError, match="type: synthetic-session"):
        traffic(run)
    sessions = {"source": {"type": "synthetic-session", "session": {}}, "load": {}, "stop": {"sessions": 1}}
    sent = traffic(run, Deployment.model_validate({"engine": ENGINE, "traffic": sessions}))
    assert (sent["stop"], sent["load"]["sessions_per_second"]) == ({"sessions": 20}, 0.5)


def test_appended_runs_are_told_apart_by_line(read):
    runs = read("\n".join(json.dumps(SGLANG | {"max_concurrency": clients}) for clients in (4, 8)))
    assert [(run.concurrency, run.source[-6:]) for run in runs] == [(4, "line 1"), (8, "line 2")]


def test_a_row_may_have_its_own_shape(read):
    (run,) = read("isl,osl,concurrency,tensor,ttft_ms,tpot_ms\n10,10,1,4,,5\n")
    assert (run.deployment(BASE).engine.gpus, run.ttft_ms) == (4, None)


def test_a_folder_gives_its_aiperf_results(tmp_path):
    for clients in (2, 4):
        (folder := tmp_path / f"c{clients}").mkdir()
        (folder / "profile_export_aiperf.json").write_text(json.dumps(aiperf(concurrency=clients)))
    assert [run.concurrency for run in read_results(tmp_path, BASE.engine)] == [2, 4]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "neither a benchmark client's JSON result nor a CSV"),
        (json.dumps(VLLM) + "\n" + json.dumps(VLLM)[:50], "line 2: not valid JSON"),
        ({"hello": 1}, "not a result of"),
        (VLLM | {"completed": 0}, "no request completed"),
        (VLLM | {"mean_tpot_ms": None}, "no `mean_tpot_ms`"),
        (VLLM | {"mean_ttft_ms": float("nan")}, "`mean_ttft_ms` must be a positive number"),
        (VLLM | {"max_concurrency": [8]}, "`max_concurrency` must be a number"),
        (aiperf(concurrency=8) | {"time_to_first_token": None}, "--streaming"),
        (aiperf(concurrency=8) | {"was_cancelled": True}, "cancelled"),
        (CSV + "1000,200,8,-1,18\n", "line 3: `ttft_ms` must be above 0"),
        (CSV + "1000,200,,200,18\n", "line 3: it needs a `concurrency`"),
        (CSV.replace("tpot_ms", "speed"), "lacks `tpot_ms`"),
        ("hardware," + CSV.replace("\n1000", "\nh100_sxm,1000"), "line 2: `hardware` must be the YAML's"),
        (CSV.splitlines()[0], "no rows"),
    ],
)
def test_a_bad_result_is_refused_with_its_place(read, content, message):
    with pytest.raises(CalibrationError, match=f"result.*{message}"):
        read(content)
