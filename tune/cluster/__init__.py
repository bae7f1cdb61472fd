"""Everything that touches Ray: warm TorchTrainers as slots, and Ray Tune to run the search on them."""
