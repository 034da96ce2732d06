"""Put two finished backtests side by side, from their output folders."""
