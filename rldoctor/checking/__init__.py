"""One run of `check` on one machine: its options, its checks, and running them."""
