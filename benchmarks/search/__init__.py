"""The replay of learning curves through this project and its peers, for `benchmarks.public_search`."""
