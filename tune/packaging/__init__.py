"""What a trainable needs on another machine: its code, its packages and its variables. Needs no Ray."""
