import json
import subprocess
import sys

SCRIPT = """
import gc, json, numpy as np
from numba.core.dispatcher import Dispatcher
from tests.stream.traffic import traffic
from worker.detection import detector, precompile
from worker.detection.alerting import alerts
from worker.detection.partition import PartitionState
from worker.detection.state import labels
from worker.detection.training import trainer
from worker.events import decoder
from worker.events.card_names import CardNames
from worker.settings import Settings

def compiled():
    kernels = (it for it in gc.get_objects() if type(it).__base__ is Dispatcher)
    return {f"{it.__name__}{kinds}" for it in kernels for kinds in it.signatures}

settings = Settings(alerts={"rate": 0.05})
decoder.warm_up()
precompile.warm_up(settings)
before, raised = compiled(), 0
values = [value for _, value in traffic(30_000)]
reader = decoder.Decoder(settings.input, CardNames(settings.input, may_number=False))
offsets = np.arange(len(values))
live = detector.Detector(settings, 2)
live.adopt(0), live.adopt(1)
for piece in live.pieces(reader.decode(values, offsets % 2, offsets, ()).events):
    result = live.score(piece)
    raised += len(alerts.build_alerts(result, settings, ""))
    flagged = piece.id[result.flagged][:1]
    live.add_labels([labels.Label(int(key), False, False, 0) for key in flagged])
    if live.refit_due():
        training_data = [live.training_data(0), live.training_data(1)]
        live.use(trainer.train(training_data, live.model, settings).model)
live.adopt(0, PartitionState.from_arrays(live.snapshot(0), settings, 2))
print(json.dumps([len(before), raised, sorted(compiled() - before)]))
"""


def test_warming_up_leaves_no_kernel_to_compile_while_in_the_group():
    """In a process of its own, where no other test has used a kernel."""
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    warmed, alerts, late = json.loads(done.stdout)
    assert warmed > 20
    assert alerts > 100
    assert late == []
