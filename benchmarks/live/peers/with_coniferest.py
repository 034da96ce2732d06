"""orjson, dictionaries and coniferest, which may use every core. See `forest_worker`."""

import orjson
from coniferest.isoforest import IsolationForest

from benchmarks.live.peers.forest_worker import main

if __name__ == "__main__":
    main(orjson.loads, orjson.dumps, lambda: IsolationForest(100, 256, n_jobs=-1, random_seed=0))
