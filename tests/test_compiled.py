import shutil
import subprocess
import sys

import worker.compiled

KERNEL = """
from worker.compiled import kernel
from worker.middle import FACTOR

@kernel
def scale(number):
    return number * FACTOR
"""
CALL = "from worker.scaling import scale; print(scale(7), len(scale.stats.cache_hits))"


def test_a_kernel_is_cached_until_a_module_that_it_draws_on_changes(tmp_path):
    package = tmp_path / "worker"
    package.mkdir()
    shutil.copy(worker.compiled.__file__, package)
    (package / "__init__.py").touch()
    (package / "scaling.py").write_text(KERNEL)
    (package / "middle.py").write_text("from worker import units\nFACTOR = units.FACTOR")

    def result_and_cache_hits(factor):
        (package / "units.py").write_text(f"FACTOR = {factor}")
        return subprocess.check_output([sys.executable, "-Bc", CALL], cwd=tmp_path).split()

    assert result_and_cache_hits(2) == [b"14", b"0"]
    assert result_and_cache_hits(2) == [b"14", b"1"]
    assert result_and_cache_hits(3) == [b"21", b"0"]
