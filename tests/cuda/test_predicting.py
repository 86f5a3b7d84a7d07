"""Results come back from the device whole, though the next batch is already using its memory."""

import pytest
import torch

import streamtext as st

ROWS, WIDTH = 256, 2048


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_results_are_copied_back_while_the_next_batch_runs(device, dtype, tmp_path):
    output = torch.empty(16, WIDTH, dtype=dtype, device=device)  # as a CUDA graph has
    size = 4096 if device == "cuda" else 8
    busy = torch.eye(size, device=device)

    def model(batch):
        n = batch["n"]
        assert n.device.type == device
        one = (busy @ busy @ busy)[0, 0]  # so that the results are late
        output[: len(n)] = n[:, None] * one
        vectors = output[: len(n)]
        return {"vector": vectors, "ends": [row[: 1 + at % 2] for at, row in enumerate(vectors)]}

    rows = st.from_iterable([{"n": n} for n in range(ROWS)], window_size=512)
    pipe = rows.batch(16).to(device)
    table = pipe.predict(model)
    vectors = torch.tensor(table["vector"].to_pylist())
    assert torch.equal(vectors, torch.arange(float(ROWS))[:, None].expand(-1, WIDTH))
    assert table["ends"].to_pylist() == [[n] * (1 + n % 2) for n in range(ROWS)]
    assert pipe.predict(model, tmp_path) == ROWS
    assert list(st.read_parquet(tmp_path)) == table.to_pylist()
