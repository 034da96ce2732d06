import os

import pytest

from worker.native import portable

V3, V4 = "x86-64-v3", "x86-64-v4"


@pytest.fixture
def chosen(tmp_path, monkeypatch):
    def choose(flags, built, **variables):
        monkeypatch.setattr(os, "environ", variables)
        monkeypatch.setattr(portable.platform, "machine", lambda: "x86_64")
        monkeypatch.setattr(portable, "_processor_flags", lambda: flags)
        monkeypatch.setattr(portable, "_BUILT", tmp_path / "built")
        if built:
            portable.record_built(built)
        portable.use_built_target()
        return variables.get("NUMBA_CPU_NAME")

    return choose


@pytest.mark.parametrize(
    ("flags", "built", "target"),
    [
        (portable._V4, [V4, V3], V4),
        (portable._V4, [V3], V3),
        (portable._V4 - {"avx512vl"}, [V4, V3], V3),
        (portable._V2, [V4, V3], None),
        (portable._V4, [], None),
    ],
)
def test_the_fastest_built_code_that_can_run_here_is_used(chosen, flags, built, target):
    assert chosen(flags, built) == target


def test_the_users_own_target_is_kept(chosen):
    assert chosen(portable._V4, [V4], NUMBA_CPU_NAME="znver4") == "znver4"
