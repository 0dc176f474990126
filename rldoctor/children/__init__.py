"""Child processes and scratch files, which are gone however a run ends."""
