"""json, dictionaries and scikit-learn. See `forest_worker`."""

import json

from sklearn.ensemble import IsolationForest

from benchmarks.live.peers.forest_worker import main

if __name__ == "__main__":
    main(json.loads, json.dumps, lambda: IsolationForest(random_state=0))
