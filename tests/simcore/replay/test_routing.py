from tests.simcore.fixed import predict, trace, worker


def replicas(folder, rows, **router):
    result = predict(trace(folder, rows), worker(parallelism={"replicas": 2}), router=router)
    return [row["decode_worker_idx"] for row in result.records()]


def test_round_robin_turns_the_replica_before_the_rank(tmp_path):
    rows = [(at, 16, 1, at) for at in range(5)]
    result = predict(trace(tmp_path, rows), worker(parallelism={"replicas": 2, "attention_data": 2}))
    routes = [row["routing_history"][0] for row in result.records()]
    assert [(route["logical_worker_id"], route["dp_rank"]) for route in routes] == [
        (0, 0),
        (1, 0),
        (0, 1),
        (1, 1),
        (0, 0),
    ]


def test_least_loaded_avoids_the_busy_replica(tmp_path):
    rows = [(0, 16, 900, 1), (100, 16, 1, 2), (200, 16, 1, 3), (300, 16, 1, 4)]
    assert replicas(tmp_path, rows) == [0, 1, 0, 1]
    assert replicas(tmp_path, rows, policy="least_loaded") == [0, 1, 1, 1]


def test_the_kv_router_follows_the_cache_as_far_as_its_knobs_say(tmp_path):
    rows = [(0, 640, 1, 1), (100, 640, 1, 1), (200, 640, 1, 1)]
    assert replicas(tmp_path, rows, policy="kv_router") == [0, 0, 0]
    assert replicas(tmp_path, rows, policy="kv_router", overlap_score_credit=0) == [0, 1, 0]
    assert replicas(tmp_path, rows, policy="kv_router", prefill_load_scale=0) == [0, 1, 0]


def test_the_kv_router_weighs_a_cached_prefix_against_decode_load(tmp_path):
    # Replica 0 holds the 10-block prefix, and is decoding 100 other blocks when the prefix comes back.
    rows = [(0, 160, 1, 1), (100, 16, 1, 2), (200, 1600, 900, 3), (400, 160, 1, 1)]
    assert replicas(tmp_path, rows, policy="kv_router") == [0, 1, 0, 1]
    assert replicas(tmp_path, rows, policy="kv_router", prefill_load_scale=11) == [0, 1, 0, 0]


def test_temperature_spreads_requests_and_repeats(tmp_path):
    rows = [(100 * n, 640, 1, 1) for n in range(40)]
    spread = replicas(tmp_path, rows, policy="kv_router", temperature=2)
    assert set(spread) == {0, 1}
    assert spread == replicas(tmp_path, rows, policy="kv_router", temperature=2)
