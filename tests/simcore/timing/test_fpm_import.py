import math
import zipfile

import numpy as np
import pytest

from simcore.errors import ConfigError, PerfDataNotAvailableError
from simcore.timing import fpm_store
from simcore.timing.fpm_import import add_cells, rebuild_bundled
from simcore.timing.fpm_store import BUNDLED, STORE_NAME, read_store
from simcore.timing.fpm_table import FpmTableError, read_table
from tests.fpm_tables import rows, write


def test_the_bundled_store_is_what_the_published_tables_convert_to(shared, tmp_path):
    with zipfile.ZipFile(tmp_path / "tables.whl", "w") as wheel:
        for file in (shared / "fpm-cells").rglob("fpm_forward_perf.*"):
            wheel.write(file, file.relative_to(shared))
    rebuild_bundled(tmp_path / "tables.whl", tmp_path / STORE_NAME)
    for rebuilt, bundled in zip(read_store(tmp_path / STORE_NAME), read_store(BUNDLED), strict=True):
        assert (rebuilt.identity, rebuilt.phases, rebuilt.origin) == (bundled.identity, bundled.phases, bundled.origin)
        for phase in bundled.phases:
            np.testing.assert_equal(rebuilt.rows(phase), bundled.rows(phase))


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *(("latency_ms", value) for value in (-1.0, 0.0, math.nan, math.inf, None)),
        *(("batch_size", value) for value in (0, 1.5, None, 10**9)),
        ("total_prefill_tokens", 0),
        ("total_kv_read_tokens", -1),
        ("workload_kind", "mixed"),
        ("kv_seed_regime", "guess"),
        ("model_path", None),
        ("system", "h100_sxm"),
        ("backend", "tgi"),
        ("kv_cache_dtype", "fp3"),
        ("tp", 0),
        ("cp", 2),
    ],
)
def test_a_bad_row_is_named(tmp_path, column, value):
    table = rows()
    table[2][column] = value
    with pytest.raises(FpmTableError, match=rf"fpm_forward_perf.parquet, row 3 \(index 2\): `{column}`"):
        read_table(write(tmp_path, table, system="h200_sxm"))


@pytest.mark.parametrize(
    ("table", "metadata", "message"),
    [
        (rows(), {"parquet_sha256": "0" * 64}, "checksum mismatch"),
        (rows(), {"row_count": 5}, "has 12 rows"),
        (rows(), {"schema_version": 7}, "`schema_version` is 7"),
        (rows() + rows()[4:5], {}, "row 13 .* of row 5"),
        ([{key: value for key, value in row.items() if key != "tp"} for row in rows()], {}, "lacks the columns tp"),
        (rows(tp=[4]), {}, "must hold plain values"),
        ([row | {"kv_seed_regime": "fake_fallback"} for row in rows()], {}, "every prefill row"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, table, metadata, message):
    with pytest.raises(FpmTableError, match=message):
        read_table(write(tmp_path, table, **metadata))


def test_a_table_needs_its_metadata(tmp_path):
    table = write(tmp_path, rows())
    table.with_suffix(".metadata.json").unlink()
    with pytest.raises(FpmTableError, match=r"metadata\.json: the metadata file"):
        read_table(table)


def test_a_sample_that_caught_a_stall_loses_its_latency(tmp_path):
    table = rows()
    table.append(table[-1] | {"total_kv_read_tokens": 50_000, "latency_ms": 300.0})
    (cell,) = read_table(write(tmp_path, table))
    assert cell.origin["stalled_rows"] == [13]
    assert np.nanmax(cell.rows("decode").ms) == 5.0


def test_an_import_adds_all_of_its_cells_or_none(tmp_path):
    store = tmp_path / "data" / STORE_NAME
    first = read_table(write(tmp_path, rows()))
    add_cells(first, store.parent)
    add_cells(first, store.parent)
    before = store.read_bytes()
    second = read_table(write(tmp_path, rows(tp=2, moe_tp=2) + rows(decode_ms=9.0)))
    with pytest.raises(ConfigError, match="--overwrite"):
        add_cells(second, store.parent)
    assert store.read_bytes() == before
    add_cells(second, store.parent, overwrite=True)
    assert [cell.rows("decode").ms[0] for cell in read_store(store)] == [5.0, 9.0]


def test_a_damaged_or_newer_store_is_refused(tmp_path, monkeypatch):
    store = tmp_path / STORE_NAME
    store.write_bytes(BUNDLED.read_bytes()[:1000])
    with pytest.raises(PerfDataNotAvailableError, match="is damaged"):
        read_store(store)
    with monkeypatch.context() as newer:
        newer.setattr(fpm_store, "FORMAT_VERSION", 2)
        fpm_store.write_store(store, [])
    with pytest.raises(PerfDataNotAvailableError, match="format version 2"):
        read_store(store)
