"""`group=` as a DeviceMesh."""

import pytest
from torch.distributed.device_mesh import init_device_mesh

import streamtext as st
from tests.ranks import on_ranks
from tests.support import ids_of


def test_a_mesh_of_one_dimension_is_its_group():
    def run():
        pipe = st.from_iterable([{"id": n} for n in range(6)]).batch(1)
        found = []
        for shape in [(2, 1), (1, 2)]:
            mesh = init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp"))
            found.append(ids_of(st.DataLoader(pipe, lanes=1, group=mesh["dp"])))
        with pytest.raises(ValueError, match=r'2 dimensions.*mesh\["dp"\]'):
            st.DataLoader(pipe, group=mesh)
        return found

    whole = list(range(6))
    assert on_ranks(2, run) == [[[0, 2, 4], whole], [[1, 3, 5], whole]]
